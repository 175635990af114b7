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

FOR_FILES, FOR_THE_COMMAND = ("tifffile", "imagecodecs"), ("typer", "rich")
LINKS_PER_FILE = 1000  # within every file system's limit


class Measured(NamedTuple):
    seconds: float  # from before Python starts
    megabytes: float  # peak resident memory of the host
    output: str


def command(bench, images, until=None):
    """Run the command on a folder to its end, or until the result named `until` is there."""
    labels = images.with_suffix(".labels")
    arguments = [sys.executable, "-m", "gpuseg", "segment", images, "-o", labels, "--device", str(bench.device)]
    log, start, kilobytes = images.with_suffix(".log"), time.perf_counter(), 0
    with log.open("wb") as file, subprocess.Popen(arguments, stdout=file, stderr=file) as process:
        while process.poll() is None:
            # Not ru_maxrss, which starts from this process's own peak
            if peak := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
                kilobytes = int(peak[1])
            if until and (labels / until).exists():
                process.kill()
            time.sleep(0.05)
    succeeded = (labels / until).exists() if until else process.returncode == 0
    if not succeeded:
        raise RuntimeError(f"gpuseg segment ended with status {process.returncode}:\n{log.read_text()[-2000:]}")
    return Measured(time.perf_counter() - start, kilobytes * 1024 / 1e6, log.read_text())


def copy_photographs(folder, count):
    folder.mkdir()
    for number, path in enumerate(islice(cycle(data.source()[1]), count)):
        shutil.copyfile(path, folder / f"{number:05}{path.suffix}")
    return folder


def throughput(bench, scratch, few, many):
    photographs = [image.to(bench.device) for image in islice(cycle(data.originals()), few)]

    def seconds_in_memory():
        return bench.seconds(lambda: segment.felzenszwalb(photographs), repeats=1)[0]

    short = command(bench, copy_photographs(scratch / "few", few))
    before = seconds_in_memory()
    long = command(bench, copy_photographs(scratch / "many", many))
    in_memory = 2 * few / (before + seconds_in_memory())  # images a second, on both sides of the command's run

    rate, once_started = many / long.seconds, re.search(r"Segmented .*\(([\d,.]+) images/s", long.output)[1]
    case = f"{many:,} photographs ({min(many, len(data.originals()))} distinct): share of in-memory throughput"
    detail = f"{rate:,.1f} images/s ({once_started} without Python's start) against {in_memory:,.1f}"
    bench.row(case, 100 * rate / in_memory, "%", at_least=70, detail=detail)
    case, detail = (
        f"Peak host memory against that on {few:,}",
        f"{long.megabytes:,.0f} against {short.megabytes:,.0f} MB",
    )
    bench.row(case, 100 * long.megabytes / short.megabytes, "%", at_most=110, detail=detail)


def listing(bench, folder, files, results):
    """Run until `results` are written, which is several batches, so that the peak is that of a run at work."""
    folder.mkdir()
    photograph = data.source()[1][0]
    for number in range(files):
        path = f"{folder}/{number:07}{photograph.suffix}"
        if number % LINKS_PER_FILE == 0:
            original = shutil.copyfile(photograph, path)
        else:
            os.link(original, path)
    started = command(bench, folder, until=f"{results - 1:07}{photograph.suffix}.png")
    case, detail = f"{files:,} photographs in one folder", "links, just made, so the folder is in the system's cache"
    bench.row(f"{case}: the first {results} done", started.seconds, " s", at_most=60, detail=detail)
    bench.row(f"{case}: peak memory until then", started.megabytes, " MB", at_most=1000)


def run(bench):
    bench.table("Dataset jobs")
    if not all(bench.has(module, "gpuseg segment") for module in FOR_FILES + FOR_THE_COMMAND):
        return
    if sys.platform != "linux":
        bench.say("| gpuseg segment | not run | | peak memory is read from Linux's /proc |")
        return
    with tempfile.TemporaryDirectory() as scratch:
        throughput(bench, Path(scratch), *((1, 2) if bench.quick else (200, 2000)))
        if bench.device.type == "cpu":  # a listing has no use for time on a GPU
            listing(bench, Path(scratch, "flat"), *((2, 2) if bench.quick else (10**6, 100)))


def compare(bench):
    """Yield each case's name, and whether the device gave the CPU's result."""
    if missing := [module for module in FOR_FILES if find_spec(module) is None]:
        bench.say(f"- A dataset job's label files: not run, as {missing[0]} is not installed")
        return
    from gpuseg import io
    from gpuseg.jobs import SegmentJob

    with tempfile.TemporaryDirectory() as scratch:
        folder, output = copy_photographs(Path(scratch, "in"), 2 if bench.quick else 6), Path(scratch, "out")
        job = SegmentJob([folder], output, segment.felzenszwalb, {}, device=str(bench.device), overlay=True)
        errors = [outcome.error for outcome in job]
        agrees = not any(errors) and all(
            torch.equal(io.read_labels(output / f"{path.name}.png"), segment.felzenszwalb(io.read_image(path)))
            for path in folder.iterdir()
        )
    yield "A dataset job's label files", agrees
