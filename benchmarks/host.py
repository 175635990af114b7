"""Whether the host could feed a fast device: a job whose segmenter costs nothing, beside a bare loop on its files."""

import hashlib
import os
import shutil
import statistics
import tempfile
import time
from functools import cache
from pathlib import Path

import numpy as np
import torch

from benchmarks.datasets import can_run_jobs, copy_photographs, pack_shards
from gpuseg import segment
from tests.support import data

BARE_TASK = 50


@cache
def ready_labels(size):
    """Felzenszwalb's labels of one photograph of that size, so that encoding them takes its usual time."""
    return segment.felzenszwalb(data.resized(data.photographs(1), size)[0])


def free_segmenter(images):
    if isinstance(images, list):
        return [ready_labels(image.shape[-2:]) for image in images]
    return ready_labels(images.shape[-2:]).expand(len(images), -1, -1)


def bare_task(paths, output, labels):
    """Read, hash, decode, encode and rename, with the fastest calls that we know and no checks."""
    import imagecodecs

    for path in paths:
        content = Path(path).read_bytes()
        hashlib.sha256(content).hexdigest()
        pixels = (imagecodecs.jpeg8_decode if path.endswith(".jpg") else imagecodecs.png_decode)(content)
        png = imagecodecs.PNG
        encoded = imagecodecs.png_encode(labels[pixels.shape[:2]], 1, strategy=png.STRATEGY.RLE, filter=png.FILTER.UP)
        part = Path(output, path.rpartition("/")[2] + ".part")
        part.write_bytes(encoded)
        part.replace(part.with_suffix(".png"))


def run(bench):
    bench.table("The host, with a segmenter that costs nothing")
    if not can_run_jobs(bench):
        return
    import loky

    from gpuseg.jobs import SegmentJob

    count, repeats = (4, 1) if bench.quick else (10_000, 3)
    labels = {
        size: ready_labels(size).numpy().astype(np.uint16) for size in {one.shape[1:] for one in data.originals()}
    }
    labels = {tuple(size): one for size, one in labels.items()}

    def measure(work):
        """Return images a second, and this process's milliseconds of CPU for each."""
        output.mkdir()
        for path in [*folder.iterdir(), *shards.iterdir()]:  # into the system's cache, so that the disk plays no part
            path.read_bytes()
        os.sync()  # so that no run pays for writing out the one before
        start, cpu = time.perf_counter(), time.process_time()
        work()
        seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
        shutil.rmtree(output)
        return count / seconds, 1000 * cpu / count

    def bare():
        paths = sorted(entry.path for entry in os.scandir(folder))
        tasks = [paths[start : start + BARE_TASK] for start in range(0, count, BARE_TASK)]
        for future in [pool.submit(bare_task, task, output, labels) for task in tasks]:
            future.result()

    def job(source, **options):
        outcomes = SegmentJob([source], output, free_segmenter, {}, device="cpu", **options)
        assert sum(not outcome.error and not outcome.skipped for outcome in outcomes) == count

    cores = loky.cpu_count()
    with tempfile.TemporaryDirectory() as scratch, loky.ProcessPoolExecutor(cores) as pool:
        folder, output = copy_photographs(Path(scratch, "in"), count), Path(scratch, "out")
        shards = pack_shards(folder, 1000)
        for started in [pool.submit(bare_task, [], output, labels) for _ in range(4 * cores)]:
            started.result()
        cases = [bare, lambda: job(folder), lambda: job(shards)]
        turns = [[measure(case) for case in cases] for _ in range(repeats)]
        loop, files, tars = ([statistics.median(values) for values in zip(*one)] for one in zip(*turns))  # noqa: B905
        overlays = measure(lambda: job(folder, overlay=True))

    detail = f"{files[0]:,.0f} against {loop[0]:,.0f} images/s; the loop's {cores} processes were running already"
    bench.row(f"{count:,} photographs: share of a bare loop", 100 * files[0] / loop[0], "%", at_least=70, detail=detail)
    bench.row(
        "CPU in the driving process, for each", files[1], " ms", at_most=0.15, detail=f"the loop's: {loop[1]:.2g}"
    )
    detail = f"{tars[0]:,.0f} images/s"
    bench.row("In shards of 1,000, against the folder", tars[0] / files[0], "x", at_least=1, detail=detail)
    bench.row("In shards: CPU in the driving process", tars[1], " ms", at_most=0.15)
    detail = (
        f"{overlays[1]:.2g} ms in the driving process, which here draws them too, on {torch.get_num_threads()} threads"
    )
    bench.row("With overlays", overlays[0], " images/s", detail=detail)
