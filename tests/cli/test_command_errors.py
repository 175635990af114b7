"""Whatever goes wrong, a command says so in one line of its own terms, and with an error's status."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

from gpuseg import segment
from gpuseg.cli import app
from gpuseg.cli._wording import in_command_terms

ROOT = Path(__file__).parents[2]
COMMANDS = {  # the arguments, a function that does the work, and the status of a failure in it
    "match": ("match a.png a.png", "gpuseg.sift.extract", 2),
    "cutout": ("cutout a.png --box 2,2,20,20 -o out.png", "gpuseg.segment.grabcut", 2),
    "foreground": ("foreground frames -o out --no-overlay", "gpuseg.video.MixtureBackground.__call__", 1),
    "shots": ("shots frames", "gpuseg.video.ShotDetector.__call__", 1),
    "evaluate": ("evaluate a.png frames/0.png", "gpuseg.jobs.evaluate._job.EvaluateJob.__iter__", 2),
}
# Leaves the process `room` bytes of address space beyond what its libraries take.
LIMITED = """
import contextlib, resource, sys, torch
import gpuseg.cli, gpuseg.io.images.tensors, gpuseg.jobs.evaluate._job, gpuseg.segment, gpuseg.sift, gpuseg.video
torch.set_num_threads(2)
with contextlib.suppress(Exception):
    gpuseg.cli.app(["no-such-command"], standalone_mode=False)  # typer loads more as it parses
room, taken = int(sys.argv.pop(1)), int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (taken + room, taken + room))
gpuseg.cli.main()
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    Path("frames").mkdir()
    save(np.random.default_rng(0).integers(4, size=(32, 32), dtype=np.uint8) * 60)


def save(pixels):
    Image.fromarray(pixels).save("a.png", compress_level=1)
    Path("frames/0.png").write_bytes(Path("a.png").read_bytes())


def error_of(arguments, status=2):
    result = CliRunner().invoke(app, [*arguments.split(), "--device", "cpu"], catch_exceptions=False)
    (line,) = result.stderr.splitlines()
    assert result.exit_code == status
    return line


def raising(error):
    def fail(*_, **__):
        raise error

    return fail


def allocate_too_much(*_, **__):
    torch.empty(2**60, dtype=torch.uint8)


@pytest.mark.parametrize(("arguments", "function", "status"), COMMANDS.values(), ids=COMMANDS)
@pytest.mark.parametrize(
    ("fault", "start"),
    [
        (allocate_too_much, "error: out of memory; resize"),
        (raising(RuntimeError("can't start new thread")), "error: out of memory; resize"),
        (raising(OSError(errno.ENOMEM, "Cannot allocate memory")), "error: out of memory; resize"),
        (raising(torch.OutOfMemoryError("CUDA out of memory.\nTried")), "error: the GPU is out of memory; resize"),
        (raising(IndexError("a slip\nat length")), "error: unexpected IndexError: a slip; "),
    ],
)
def test_a_fault_takes_one_line(monkeypatch, arguments, function, status, fault, start):
    monkeypatch.setattr(function, fault)
    assert error_of(arguments, status).startswith(start)


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("Insufficient memory (case 4)")])
def test_a_decoder_without_memory_does_not_blame_the_file(monkeypatch, error):
    monkeypatch.setattr("gpuseg.io.images.decode._raster", raising(error))
    assert error_of("match a.png a.png").startswith("error: out of memory")


def test_ffmpeg_without_a_thread_is_out_of_memory_and_a_taken_lock_is_not(monkeypatch):
    av = pytest.importorskip("av")
    monkeypatch.setattr("gpuseg.sift.extract", raising(av.error.BlockingIOError(errno.EAGAIN, "Try again")))
    assert "out of memory" in error_of("match a.png a.png")
    monkeypatch.setattr("gpuseg.sift.extract", raising(BlockingIOError(errno.EAGAIN, "Try again")))
    assert "Try again" in error_of("match a.png a.png")


@pytest.mark.parametrize("name", ["match", "cutout"])
def test_a_picture_too_large_for_the_container_is_named(monkeypatch, name):
    monkeypatch.setattr("gpuseg._core.memory.host_bytes", lambda: 10_000)
    line = error_of(COMMANDS[name][0])
    assert line.startswith("error: cannot use a.png: ") and line.endswith("resize it or cut it into tiles")


def test_advice_on_pixels_that_are_not_finite():
    with pytest.raises(ValueError, match="nan_to_num") as refusal:
        segment.felzenszwalb(torch.full((4, 4), torch.nan))
    message = in_command_terms(str(refusal.value))
    assert message.startswith("the pixels must be finite")
    assert message.endswith("replace those pixels, or declare them as no-data")


def test_evaluate_names_the_pair_that_had_no_memory(monkeypatch):
    monkeypatch.setattr("gpuseg.jobs.evaluate._job.summarize", allocate_too_much)
    assert error_of("evaluate a.png frames/0.png", 1).endswith("against frames/0.png: out of memory")


def test_a_files_name_is_not_taken_for_a_cause():
    Path("bad_alloc.png").write_text("not a picture")
    assert "cannot read bad_alloc.png" in error_of("match bad_alloc.png a.png")
    assert "cannot read mem_error.png" in error_of("match mem_error.png a.png")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux keeps to RLIMIT_AS")
@pytest.mark.parametrize(
    ("name", "megabytes"), [("match", 4), ("match", 40), ("match", 300), ("cutout", 200), ("foreground", 300)]
)
def test_under_a_real_limit(name, megabytes):
    save(np.tile(np.array(Image.open("a.png")), (160, 160)))
    arguments, _, status = COMMANDS[name]
    arguments = [str(megabytes * 2**20), *arguments.split(), "--device", "cpu"]
    done = subprocess.run([sys.executable, "-c", LIMITED, *arguments], capture_output=True, text=True)
    assert done.stderr.startswith("error: out of memory") and done.stderr.count("\n") == 1, done.stderr
    assert done.returncode == status


def test_a_closed_pipe_does_not_mean_not_found():
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as pipe:
        arguments = [sys.executable, "-m", "gpuseg", "match", "a.png", "a.png"]
        done = subprocess.run(arguments, stdout=pipe, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (2, "")


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("foreground frames -o out --low 9 --high 2", 2, "--high must be at least --low, got --high 2"),
        ("foreground frames -o out --learning-rate 7", 2, "--learning-rate must be at most 1"),
        ("shots frames --frame-rate 0", 2, "--frame-rate must be at least"),
        ("match a.png a.png --max-keypoints 2000000000", 2, "--max-keypoints "),
        ("segment a.png -o out --method hierarchy --n-segments 3 --level 0.5", 2, "either --n-segments or --level"),
        ("segment a.png -o out --method agglomerative --n-segments 3 --distance 1", 2, "--n-segments or --distance"),
        ("segment a.png -o out --method mean_shift --spatial-bandwidth 9999", 2, "--spatial-bandwidth "),
        ("segment a.png -o out --connectivity 5", 2, "--connectivity of images must"),
    ],
)
def test_errors_name_options_and_no_python(arguments, status, message):
    line = error_of(arguments, status)
    assert message in line
    assert not any(python in line for python in ("torch", "=", "_", "None", "()"))


@pytest.mark.parametrize(
    "message",
    [
        "cannot read min_size: it is empty",
        "cannot read runs/k=3/n_segments/max_iter.png: the file is empty",
        "its segmentations must have one size",
        "labels must fit in int32",
        "the output must be elsewhere, and the seed is the same",
    ],
)
def test_file_names_and_plain_words_stay(message):
    assert in_command_terms(message) == message
