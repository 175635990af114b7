"""`gpuseg segment` as a user runs it: throughput against images in memory, peak memory, and a million files."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import torch

from benchmarks.datasets import can_run_jobs, copy_photographs, missing_for_jobs, pack_shards
from gpuseg import segment
from tests.support import data

LINKS_PER_FILE = 1000  # within every file system's limit


class Measured(NamedTuple):
    seconds: float  # from before Python starts
    megabytes: float  # peak memory of the command and its workers, with shared pages counted once
    output: str


def kilobytes_of(process):
    """Return the proportional set size of a process and all below it."""
    total = 0
    with suppress(OSError, TypeError):  # it has just ended
        total += int(re.search(r"^Pss:\s*(\d+)", Path(f"/proc/{process}/smaps_rollup").read_text(), re.MULTILINE)[1])
        for children in Path(f"/proc/{process}/task").glob("*/children"):
            total += sum(map(kilobytes_of, children.read_text().split()))
    return total


def command(bench, images, until=None):
    """Run the command on a folder to its end, or until the result named `until` is there."""
    labels = images.with_suffix(".labels")
    arguments = [sys.executable, "-m", "gpuseg", "segment", images, "-o", labels, "--device", str(bench.device)]
    log, start, kilobytes = images.with_suffix(".log"), time.perf_counter(), 0
    with log.open("wb") as file, subprocess.Popen(arguments, stdout=file, stderr=file) as process:
        while process.poll() is None:
            kilobytes = max(kilobytes, kilobytes_of(process.pid))
            if until and (labels / until).exists():
                process.kill()
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.1 if until else 1)  # a look at the memory takes some milliseconds
    succeeded = (labels / until).exists() if until else process.returncode == 0
    if not succeeded:
        raise RuntimeError(f"gpuseg segment ended with status {process.returncode}:\n{log.read_text()[-2000:]}")
    return Measured(time.perf_counter() - start, kilobytes * 1024 / 1e6, log.read_text())


def rate_once_started(measured):
    return float(re.search(r"Segmented .*\(([\d,.]+) images/s", measured.output)[1].replace(",", ""))


def files_to_files(bench):
    """The command's images a second, from a folder and from shards."""
    bench.table("From files to files")
    if not can_run_jobs(bench):
        return
    count, target = 2 if bench.quick else 20_000, 3000 if bench.device.type == "cuda" else None
    with tempfile.TemporaryDirectory() as scratch:
        folder = copy_photographs(Path(scratch, "in"), count)
        for case, images in ("a folder", folder), ("shards", pack_shards(folder, 1000)):
            measured = command(bench, images)
            detail = f"{count / measured.seconds:,.1f} with Python's start; {measured.megabytes:,.0f} MB on the host"
            case = f"{count:,} photographs in {case}"
            bench.row(case, rate_once_started(measured), " images/s", at_least=target, detail=detail)


def throughput(bench, scratch, few, many):
    photographs = [image.to(bench.device) for image in islice(cycle(data.originals()), min(few, 200))]

    def seconds_in_memory():
        return bench.seconds(lambda: segment.felzenszwalb(photographs), repeats=1)[0]

    short = command(bench, copy_photographs(scratch / "few", few))
    folder = copy_photographs(scratch / "many", many)
    for place, images in ("a folder", folder), ("shards", pack_shards(folder, 1000)):
        before, long = seconds_in_memory(), command(bench, images)
        in_memory = 2 * len(photographs) / (before + seconds_in_memory())  # on both sides of the command's run
        rate = many / long.seconds
        case = f"{many:,} photographs ({min(many, len(data.originals()))} distinct) in {place}"
        detail = (
            f"{rate:,.1f} images/s ({rate_once_started(long):,.1f} without Python's start) against {in_memory:,.1f}"
        )
        bench.row(f"{case}: share of in-memory throughput", 100 * rate / in_memory, "%", at_least=90, detail=detail)
        case = f"Peak host memory against that on {few:,} in a folder"
        detail = f"{long.megabytes:,.0f} against {short.megabytes:,.0f} MB, workers included"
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
    if not can_run_jobs(bench):
        return
    with tempfile.TemporaryDirectory() as scratch:
        throughput(bench, Path(scratch), *((1, 2) if bench.quick else (600, 2000)))
        if bench.device.type == "cpu":  # a listing has no use for time on a GPU
            listing(bench, Path(scratch, "flat"), *((2, 2) if bench.quick else (10**6, 100)))


def compare(bench):
    """Yield each case's name, and whether the device gave the CPU's result."""
    if missing := missing_for_jobs():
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
