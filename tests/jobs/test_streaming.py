import errno
import os
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

from gpuseg import io, segment
from gpuseg.jobs import RunStopped, _device
from gpuseg.jobs.segment import _pipeline, _results, _transfer
from tests.jobs.folders import (
    command,
    failures,
    files,
    have_right_labels,
    job_watched_by,
    limit_batches,
    run,
    save,
    save_many,
    wait_until,
)


def test_reading_and_writing_overlap_with_computing_and_stay_bounded(monkeypatch):
    def read(path, *arguments, real=_results.decode):
        reads.append(path)
        return real(path, *arguments)

    def write(*arguments, real=_results.write_file, **options):
        assert second_batch.wait(60)
        real(*arguments, **options)

    def watch(images):
        batches.append(images)
        if len(batches) == 1:
            wait_until(lambda: len(reads) >= 30)  # the next batches
        if len(batches) == 2:
            second_batch.set()
            wait_until(lambda: len(files("out")) >= 11)
        assert len(reads) <= 10 * (len(batches) + 2)  # a batch for each of three lanes

    reads, batches, second_batch = [], [], threading.Event()
    for number in range(90):
        save(f"in/{number}.png", (10, 10))
    limit_batches(monkeypatch, 1000)
    monkeypatch.setattr("gpuseg.jobs.segment._job.usable_cores", lambda: 2)
    monkeypatch.setattr(_pipeline, "TASK_IMAGES", 10)
    monkeypatch.setattr(_results, "decode", read)
    monkeypatch.setattr(_results, "write_file", write)
    assert [outcome.error for outcome in job_watched_by(watch)] == [None] * 90


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError("CUDA"), MemoryError(), RuntimeError("DefaultCPUAllocator: can't allocate memory")]
)
def test_a_batch_is_halved_when_memory_runs_out_and_stays_so(error, monkeypatch, device):
    def watch(images):
        sizes.append(len(images))
        if len(images) > 2:
            raise error

    sizes, names = [], [f"{number:02}.png" for number in range(48)]
    for name in names:
        save(f"in/{name}", (10, 10))
    limit_batches(monkeypatch, 800)
    monkeypatch.setattr(_pipeline.Pipeline, "_task_size", lambda self: 8)
    assert [outcome.error for outcome in job_watched_by(watch, device=str(device))] == [None] * 48
    assert sizes == [8, 4] + [2] * 24 and have_right_labels(names)


def test_an_image_that_never_fits_fails_alone():
    def watch(images):
        if any(image.shape[1] == 50 for image in images):
            raise torch.OutOfMemoryError

    names = save_many(5)
    save("in/1/huge.png", (50, 50))
    assert len(list(job_watched_by(watch, device="cpu"))) == 6 and have_right_labels(names)
    assert failures() == {"in/1/huge.png": "cannot segment in/1/huge.png: cpu is out of memory"}


def test_a_broken_device_stops_the_run():
    def watch(images):
        raise torch.AcceleratorError("CUDA error: unspecified launch failure\nadvice")

    save_many(3)
    with pytest.raises(RunStopped, match="launch failure; run again"):
        list(job_watched_by(watch))
    assert files("out") == {"run.json"}


@pytest.mark.parametrize("copy", ["upload", "download"])
def test_a_device_that_breaks_during_a_copy_stops_the_run(copy, monkeypatch):
    @contextmanager
    def staged(self, *memory):
        if copy == "download":
            yield memory
        raise torch.AcceleratorError("CUDA error: unspecified launch failure\nadvice")

    save_many(3)
    monkeypatch.setattr(_transfer.Transfer, "staged", staged)
    result = command("in -o out --device cpu")
    assert result.stderr == "error: cpu failed: CUDA error: unspecified launch failure; run again to resume\n"
    assert result.exit_code == 3 and files("out") == {"run.json"}


@pytest.mark.parametrize(("code", "words"), [(errno.ENOSPC, "disk is full"), (errno.EDQUOT, "quota is used up")])
def test_a_full_disk_stops_the_run_with_one_message(code, words, monkeypatch):
    def replace_until_full(part, path, real=Path.replace):
        if len(files("out")) > 5:
            raise OSError(code, os.strerror(code))
        return real(part, path)

    names = save_many(30)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_until_full)
        result = command("in -o out")
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (3, "", 1) and words in result.stderr
    assert all(name.endswith((".png", "run.json")) for name in files("out"))
    result = command("in -o out")
    assert result.exit_code == 0 and "already done" in result.stdout and have_right_labels(names)


def test_processes_on_one_machine_take_its_devices_in_turn(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert [str(_device.choose_device("auto", rank)) for rank in range(3)] == ["cuda:0", "cuda:1", "cuda:0"]
    assert [str(_device.choose_device(name, 1)) for name in ("cpu", "cuda:0")] == ["cpu", "cuda:0"]


def test_orientation_is_a_setting():
    exif = Image.Exif()
    exif[0x0112] = 6
    Path("in").mkdir()
    Image.new("RGB", (8, 5)).save("in/a.jpg", exif=exif)
    assert command("in -o out").exit_code == 0 and io.read_labels("out/a.jpg.png").shape == (8, 5)
    assert "orient was true, now false" in command("in -o out --no-orient").stderr
    assert command("in -o out --no-orient --overwrite").exit_code == 0
    assert io.read_labels("out/a.jpg.png").shape == (5, 8)


def test_volumes_and_their_spacing_are_settings():
    volume = np.random.default_rng(0).integers(256, size=(6, 9, 10), dtype=np.uint8)
    Path("in").mkdir()
    tifffile.imwrite("in/a.tif", volume, photometric="minisblack")
    np.save("in/b.npy", volume)
    assert command("in -o out --volumes --k 20 --spacing 3,1,1").exit_code == 0
    expected = segment.felzenszwalb(torch.from_numpy(volume)[None, None], 20, spacing=(3, 1, 1))
    assert expected.max() > 0 and all(io.read_labels(f"out/{name}.tif").equal(expected) for name in ("a.tif", "b.npy"))
    assert "2 already done" in command("in -o out --volumes --k 20 --spacing 3,1,1 --connectivity 26").stdout
    assert "spacing was [3.0, 1.0, 1.0], now null" in command("in -o out --volumes --k 20").stderr
    assert "volumes was true, now false" in command("in -o out --k 20").stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--channels 1,-2", "--channels must"),
        ("--value-range 5", "--value-range must"),
        ("--value-range 5,1", "--value-range must"),
        ("--mask absent.png", "--mask must"),
        ("--mask .", "holds the inputs"),
        ("--volumes --spacing 1,1", "--spacing must"),
        ("--spacing 1x1", "--spacing must be numbers"),
        ("--spacing 1,1 --method kmeans", "does not take --spacing"),
    ],
)
def test_options_that_do_not_go_together_are_refused(options, message):
    save("in/a.png")
    result = command(f"in -o out {options}")
    assert result.exit_code == 2 and message in result.stderr and not Path("out").exists()


def test_arrays_are_found_in_folders():
    Path("in").mkdir()
    np.save("in/a.npy", np.random.default_rng(0).random((12, 16), dtype=np.float32))
    assert run(["in"]) == [] and have_right_labels(["a.npy"])
