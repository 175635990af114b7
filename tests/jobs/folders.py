"""Small datasets to run jobs on, and looks at what they leave."""

import json
import os
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image
from typer.testing import CliRunner

import gpuseg
from gpuseg import io, segment
from gpuseg.cli import app
from gpuseg.jobs import SegmentJob
from gpuseg.jobs.segment import _pipeline, _sizing
from gpuseg.jobs.segment._batch import Limits

ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(gpuseg.__file__).parents[1]), "OMP_NUM_THREADS": "1"}


def save(name, size=(12, 16)):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(size).integers(256, size=(*size, 3), dtype=np.uint8)).save(name)
    return Path(name).read_bytes()


def job_watched_by(watch, inputs=("in",), output="out", **options):
    """Return a job whose method first shows `watch` the images of each call, but not the job's trial of it."""

    def felzenszwalb(images, mask=None):
        if images[0].shape != (3, 8, 8):
            watch(images)
        return segment.felzenszwalb(images, mask=mask)

    return SegmentJob(inputs, output, felzenszwalb, {}, **options)


def command(arguments):
    return CliRunner().invoke(app, ["segment", *arguments.split()], catch_exceptions=False)


def limit_batches(monkeypatch, pixels):
    monkeypatch.setattr(_sizing, "DEVICE_LIMITS", Limits(pixels, pixels, 1))
    monkeypatch.setattr(_pipeline, "FIRST_GUESS", 1)


def run(inputs, output="out", parameters=None, **options):
    """Return the errors of a run."""
    job = SegmentJob(inputs, output, segment.felzenszwalb, parameters or {"k": 300}, **options)
    outcomes = list(job)
    assert len(outcomes) == len(job)
    return [outcome.error for outcome in outcomes if outcome.error]


def files(folder):
    return {path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file()}


def save_many(count, side=20):
    names = [f"{number % 3}/{number:03}.png" for number in range(count)]
    for number, name in enumerate(names):
        save(f"in/{name}", (side + number % 7, side + number // 7))
    return names


def versions(folder="out"):
    """Return, for each finished file, what changes if it is written again."""
    statuses = {name: Path(folder, name).stat() for name in files(folder) if not name.endswith(".part")}
    return {name: (status.st_ino, status.st_mtime_ns) for name, status in statuses.items()}


def failures(folder="out"):
    lines = Path(folder, "failures.jsonl").read_text(encoding="utf-8").splitlines()
    return {os.path.relpath(entry["image"]): entry["error"] for entry in map(json.loads, lines)}


def have_right_labels(names):
    expected = segment.felzenszwalb([io.read_image(f"in/{name}") for name in names])
    return all(io.read_labels(f"out/{name}.png").equal(labels) for name, labels in zip(names, expected, strict=True))


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def workers_of(parent=None):
    """Return the live worker processes of a process, by default this one."""
    import psutil

    found = []
    for child in psutil.Process(parent).children():
        with suppress(psutil.Error):
            found += [child] * ("LokyProcess" in " ".join(child.cmdline()))
    return found
