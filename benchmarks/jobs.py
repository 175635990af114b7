"""`gpuseg segment` as a user runs it: throughput against images in memory, peak memory, and a million files."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import torch

from benchmarks import data
from gpuseg import segment

NEEDED = ("typer", "rich", "tifffile", "imagecodecs")
LINKS_PER_FILE = 1000  # within every file system's limit
UNFINISHED = 1000


class Measured(NamedTuple):
    seconds: float
    megabytes: float  # peak resident memory
    summary: str


def command(bench, images, output, until=lambda: False):
    """Run the command to its end, or kill it once `until()` holds."""
    arguments = [sys.executable, "-m", "gpuseg", "segment", images, "-o", output, "--device", str(bench.device)]
    start, kilobytes = time.perf_counter(), 0
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        while process.poll() is None:
            reached = until()
            # Not ru_maxrss, which starts from this process's own peak
            if peak := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
                kilobytes = int(peak[1])
            if reached:
                process.kill()
                break
            time.sleep(0.05)
        else:
            if process.returncode:
                raise RuntimeError(f"gpuseg segment ended with status {process.returncode}")
        return Measured(time.perf_counter() - start, kilobytes * 1024 / 1e6, process.stdout.read())


def copy_photographs(folder, count):
    folder.mkdir()
    for number, path in enumerate(islice(cycle(data.source()[1]), count)):
        shutil.copyfile(path, folder / f"{number:05}{path.suffix}")
    return folder


def link_many(original, paths):
    """Give a file's content to an iterator's names, in little time and space."""
    content = original.read_bytes()
    for first in paths:
        Path(first).write_bytes(content)
        for path in islice(paths, LINKS_PER_FILE - 1):
            os.link(first, path)


def throughput(bench, scratch, count):
    photographs = [image.to(bench.device) for image in islice(cycle(data.originals()), min(count, 200))]

    def seconds_each():
        return bench.seconds(lambda: segment.felzenszwalb(photographs), repeats=1)[0] / len(photographs)

    few = command(bench, copy_photographs(scratch / "few", count // 10), scratch / "few-labels")
    folder = copy_photographs(scratch / "many", count)
    before = seconds_each()
    many = command(bench, folder, scratch / "many-labels")
    in_memory = 2 / (before + seconds_each())  # images a second, on both sides of the command's run
    again = command(bench, folder, scratch / "many-labels")

    rate, working = count / many.seconds, float(re.search(r"([\d,.]+) images/s", many.summary)[1].replace(",", ""))
    detail = f"{rate:,.1f} against {in_memory:,.1f} images/s"
    case = f"{count:,} photographs, share of in-memory throughput"
    bench.row(case, 100 * rate / in_memory, "%", at_least=70, detail=detail)
    bench.row("The same, without Python's start", 100 * working / in_memory, "%", detail=f"{working:,.1f} images/s")
    detail = f"{many.megabytes:,.0f} MB against {few.megabytes:,.0f} MB"
    case = f"Peak memory against that on {count // 10:,}"
    bench.row(case, 100 * many.megabytes / few.megabytes, "%", at_most=110, detail=detail)
    bench.row("Running again, with nothing to do", again.seconds, " s")


def listing(bench, scratch, count):
    from gpuseg import io
    from gpuseg.jobs import SegmentJob

    def rows(case, output, first_missing):
        start = command(bench, scratch / "flat", output, until=(output / f"{first_missing:07}.jpg.png").exists)
        bench.row(f"{case}: first result", start.seconds, " s", at_most=60)
        bench.row(f"{case}: peak memory until then", start.megabytes, " MB", at_most=1000)

    io.write_picture(scratch / "one.jpg", data.photographs(1)[0, :, :64, :64])
    (scratch / "flat").mkdir()
    link_many(scratch / "one.jpg", (f"{scratch}/flat/{number:07}.jpg" for number in range(count)))
    rows(f"{count:,} files in one folder", scratch / "fresh", 0)

    # The images are all alike, so one's labels are a finished result for any of them.
    finished, output = count - UNFINISHED, scratch / "resumed"
    list(SegmentJob([scratch / "one.jpg"], output, segment.felzenszwalb, {}, device="cpu"))
    link_many(output / "one.jpg.png", (f"{output}/{number:07}.jpg.png" for number in range(finished)))
    rows(f"Resumed with {finished:,} done", output, finished)


def run(bench):
    bench.table("Dataset jobs")
    if not all(bench.has(module, "gpuseg segment") for module in NEEDED):
        return
    if sys.platform != "linux":
        bench.say("| gpuseg segment | not run | | peak memory is read from Linux's /proc |")
        return
    with tempfile.TemporaryDirectory() as scratch:
        throughput(bench, Path(scratch), 20 if bench.quick else 2000)
        if bench.device.type == "cpu":  # a listing has no use for time on a GPU
            listing(bench, Path(scratch), 2000 if bench.quick else 10**6)


def compare(bench):
    """Yield each case's name, and whether the device gave the CPU's result."""
    if not all(map(find_spec, NEEDED)):
        return
    from gpuseg import io
    from gpuseg.jobs import SegmentJob

    with tempfile.TemporaryDirectory() as scratch:
        folder, output = copy_photographs(Path(scratch, "in"), 6), Path(scratch, "out")
        outcomes = SegmentJob([folder], output, segment.felzenszwalb, {}, device=str(bench.device), overlay=True)
        agreements = [
            not error
            and torch.equal(io.read_labels(output / f"{path.name}.png"), segment.felzenszwalb(io.read_image(path)))
            for path, error, *_ in outcomes
        ]
    yield "A dataset job's label files", all(agreements)
