"""Runs with worker processes, and what the process that drives the device does in them."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, nullcontext
from functools import wraps
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from torch.overrides import TorchFunctionMode

from gpuseg import io, segment
from gpuseg.jobs import RunStopped, SegmentJob
from gpuseg.jobs.segment import _lanes, _pipeline, _process, _segmenter, _sizing, _transfer, _worker
from gpuseg.jobs.segment._sizing import sizing_for
from tests.jobs.folders import (
    ENVIRONMENT,
    failures,
    files,
    have_right_labels,
    job_watched_by,
    run,
    save,
    save_many,
    wait_until,
    workers_of,
)
from tests.jobs.shards import is_right_copy, save_shard

psutil = pytest.importorskip("psutil")
pytestmark = pytest.mark.slow

# Every new interpreter runs this. A worker dies once it has written or read a file whose name says so.
DEADLY_FILES = """
import os, signal, sys

def hook(event, arguments):
    name = str(arguments[0]) if event in ("open", "os.rename") else ""
    deadly = "always" in name or ("once" in name and event == "os.rename" and not os.path.exists("died"))
    if deadly and "LokyProcess" in str(sys.orig_argv):
        open("died", "a").write("x")
        os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(hook)
"""


def in_workers(monkeypatch, code):
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text(code)
    monkeypatch.setitem(_process.ENVIRONMENT, "PYTHONPATH", os.pathsep.join([str(Path("site").resolve()), *sys.path]))


def save_mixture():
    names = save_many(20)
    rng = np.random.default_rng(0)
    Image.fromarray(rng.integers(2**16, size=(19, 23), dtype=np.uint16)).save("in/deep.png")
    np.save("in/bands.npy", rng.random((1, 5, 30, 31)).astype(">f4"))
    save("in/large.png", (500, 700))
    return [*names, "deep.png", "bands.npy", "large.png"]


@pytest.mark.parametrize("has_memfd", [True, False])
def test_readers_give_the_same_files_and_leave_nothing(has_memfd, device, monkeypatch, tmp_path):
    def watch(images):
        for worker in workers_of():
            libraries.update(one.path for one in worker.memory_maps())

    if not has_memfd:
        monkeypatch.delattr(os, "memfd_create", raising=False)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    names, libraries = save_mixture(), set()
    list(job_watched_by(len, output="alone", overlay=True, workers=0, device=str(device)))
    assert not any(outcome.error for outcome in job_watched_by(watch, overlay=True, workers=2, device=str(device)))
    assert have_right_labels(names) and files("out") == files("alone")
    assert all(Path("out", name).read_bytes() == Path("alone", name).read_bytes() for name in files("out"))
    assert any("numpy" in path for path in libraries) and not any("libtorch" in path for path in libraries)
    assert workers_of() == [] and list(tmp_path.glob("gpuseg-*")) == []


def test_on_the_cpu_workers_segment_all_but_the_largest_images(monkeypatch):
    def in_driver(self, batch, buffer, real=_lanes.Driver.segment):
        sizes.extend(size for stack in batch.stacks for size in stack.sizes)
        return real(self, batch, buffer)

    names, sizes = save_mixture(), []
    monkeypatch.setattr(_lanes, "host_bytes", lambda: 2**26)
    monkeypatch.setattr(_lanes.Driver, "segment", in_driver)
    assert run(["in"], workers=1, device="cpu") == [] and have_right_labels(names)
    assert (500, 700) in sizes and len(sizes) <= _sizing.CORE_LIMITS.batch // _pipeline.FIRST_GUESS


def test_a_dead_workers_images_are_tried_again_and_only_a_killer_fails(monkeypatch):
    in_workers(monkeypatch, DEADLY_FILES)
    names = [*save_many(30), "1/005 once.png"]
    save("in/1/005 once.png"), save("in/2/005 always.png")
    outcomes = list(job_watched_by(len, workers=1))
    assert len(outcomes) == 32 and not any(outcome.skipped for outcome in outcomes) and have_right_labels(names)
    assert list(failures()) == ["in/2/005 always.png"] and "kills its worker" in failures()["in/2/005 always.png"]
    assert Path("died").read_text() == "xxxx" and len(files("out")) == 33  # with no .part file


def test_a_shard_survives_its_workers(monkeypatch):
    def kill_all(images):
        calls.append(len(images))
        for worker in workers_of() if len(calls) in (2, 9) else ():
            worker.kill()

    calls = []
    monkeypatch.setattr(_pipeline, "TASK_IMAGES", 3)
    shards = [save_shard(f"in/{number}.tar", 20) for number in range(2)]
    assert [outcome.error for outcome in job_watched_by(kill_all, workers=2)] == [None] * 40
    assert sum(calls) > 40 and all(map(is_right_copy, shards)) and len(files("out")) == 3


def test_an_image_with_no_room_in_the_buffer_fails_alone(monkeypatch):
    def fill(batch, images, memory, real=_worker.fill):
        if batch.nbytes > 10**6:
            raise MemoryError
        real(batch, images, memory)

    names = save_many(6)
    save("in/1/huge.png", (500, 500))
    monkeypatch.setattr(_worker, "fill", fill)
    assert run(["in"]) == ["cannot segment in/1/huge.png: cpu is out of memory"] and have_right_labels(names)


def test_workers_import_nothing_from_the_current_folder():
    names = save_many(2)
    Path("random.py").write_text("open('imported', 'w')")
    command = [sys.executable, "-P", "-m", "gpuseg", "segment", "in", "-o", "out", "--workers=1"]
    assert subprocess.run(command, env=ENVIRONMENT, capture_output=True).stderr == b""
    assert have_right_labels(names) and not Path("imported").exists()


def test_a_limit_on_file_sizes_keeps_batches_out_of_shared_memory(monkeypatch):
    monkeypatch.setattr(pytest.importorskip("resource"), "getrlimit", lambda kind: (2**20, 2**20))
    assert not sizing_for(False, 10**6, 8, None).processes


def test_workers_that_cannot_start_stop_the_run(monkeypatch):
    in_workers(monkeypatch, "import os, sys\nif 'LokyProcess' in str(sys.orig_argv): os._exit(1)")
    monkeypatch.setattr(_process, "MOST_STARTS", 2)
    save_many(2)
    with pytest.raises(RunStopped, match="die as they start"):
        run(["in"], workers=1)
    assert files("out") == {"run.json"}


UNGUARDED_SCRIPT = """
import sys, time
from gpuseg import segment
from gpuseg.jobs import SegmentJob

def felzenszwalb(images):
    return segment.felzenszwalb(images)

print("started", flush=True)
outcomes = iter(SegmentJob(["in"], "out", felzenszwalb, {}, workers=2))
next(outcomes)
print("working", flush=True)
sys.stdin.readline()
"""


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT, None], ids=["kill", "Ctrl-C", "dropped halfway"])
def test_no_process_outlives_a_script_without_a_guard(ending):
    save_many(60)
    Path("script.py").write_text(UNGUARDED_SCRIPT)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "script.py"], env=ENVIRONMENT, start_new_session=True, **pipes) as script:
        assert [script.stdout.readline(), script.stdout.readline()] == ["started\n", "working\n"]
        children = psutil.Process(script.pid).children(recursive=True)
        assert workers_of(script.pid)
        if ending:
            (os.kill if ending == signal.SIGKILL else os.killpg)(script.pid, ending)
        output, errors = script.communicate("" if ending else "\n", timeout=120)  # the children hold these pipes too
    wait_until(lambda: all(not one.is_running() or one.status() == psutil.STATUS_ZOMBIE for one in children))
    assert output == "" and (ending == signal.SIGKILL or not any(name.endswith(".part") for name in files("out")))
    assert ending or (script.returncode, errors) == (0, "")


@pytest.mark.parametrize("threads", [1, 64])
def test_the_pool_follows_the_cores_and_the_work_but_not_the_threads(threads, monkeypatch):
    def processes(runs_on_cores, images, cores, workers=None):
        sizing = sizing_for(runs_on_cores, images, cores, workers)
        return sizing.lanes * sizing.processes, sizing.workers_segment

    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    monkeypatch.setattr(_sizing, "host_bytes", lambda: 2**38)
    assert [processes(False, 10**6, cores) for cores in (1, 16, 128)] == [(0, False), (17, False), (32, False)]
    assert [processes(True, images, 128) for images in (6, 200, 10**6)] == [(0, False), (18, False), (128, True)]
    assert processes(True, 6, 128, workers=3) == (3, True) and processes(False, 10**6, 16, workers=0) == (0, False)
    monkeypatch.setattr(_sizing, "host_bytes", lambda: 2**32)
    assert processes(True, 10**6, 128) == (4, True)


class CountedCalls(TorchFunctionMode):
    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.count += 1
        return function(*args, **(kwargs or {}))


def test_the_drivers_tensor_calls_do_not_grow_with_a_batchs_images(monkeypatch):
    def stripes(images, mask=None):
        return getattr(images, "images", images)[:, 0] // 128

    monkeypatch.setattr(_segmenter, "_is_ours", lambda method: True)  # as a GPU gets mixed sizes
    monkeypatch.setattr(_pipeline.Pipeline, "_task_size", lambda self: 100)
    monkeypatch.setattr(_pipeline, "sizing_for", lambda _, *rest: sizing_for(False, *rest))
    counts = []
    for images in (8, 80):
        save_many(images)
        job = SegmentJob(["in"], f"out{images}", stripes, {}, device="cpu", overlay=True)
        with CountedCalls() as calls:
            assert not any(outcome.error for outcome in job)
        counts.append(calls.count)
    assert 0 < counts[0] == counts[1]


@pytest.mark.parametrize("has_room", [True, False])
def test_a_batch_goes_up_once_and_comes_down_once(has_room, monkeypatch):
    """The CUDA transfer on CPU tensors, with streams that log."""

    def stream(name):
        event = SimpleNamespace(synchronize=lambda: log.append(f"wait for {name}"))
        wait_stream = lambda other: log.append(f"{name} follows {other.name}")  # noqa: E731
        return SimpleNamespace(name=name, device="cpu", record_event=lambda _: event, wait_stream=wait_stream)

    @contextmanager
    def on(stream):
        log.append(stream.name)
        yield

    def no_room(self, size):
        raise torch.OutOfMemoryError

    log, names = [], iter(["up", "down"])
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: stream("compute"))
    monkeypatch.setattr(torch.cuda, "Stream", lambda device: stream(next(names)))
    monkeypatch.setattr(torch.cuda, "stream", on)
    monkeypatch.setattr(torch.cuda, "Event", dict)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda self, stream: None)
    monkeypatch.setattr(torch.cuda, "device", lambda device: nullcontext())
    monkeypatch.setattr(_transfer, "_pinned", lambda size: torch.empty(size, dtype=torch.uint8))
    monkeypatch.setattr(_pipeline, "transfer_for", _transfer.CudaTransfer)
    monkeypatch.setattr(_pipeline.Pipeline, "_task_size", lambda self: 100)
    if not has_room:
        monkeypatch.setattr(_transfer.CudaTransfer, "_empty", no_room)
    saved = save_mixture()
    assert run(["in"], overlay=True, device="cpu") == [] and have_right_labels(saved)
    whole = ["up", "wait for up", "compute", "down follows compute", "down", "wait for down"]
    assert log == (whole if has_room else ["up", "compute", "down follows compute"])


@wraps(segment.slic)
def own_slic(images, mask=None):
    assert isinstance(images, list | torch.Tensor)
    return segment.slic(images, mask=mask)


@pytest.mark.parametrize("function", [segment.slic, own_slic])
def test_mixed_sizes_and_transparency_share_a_call(function):
    names = save_many(6)
    pixels = np.dstack([np.asarray(Image.open("in/0/000.png")), np.tri(20, dtype=np.uint8)])
    Image.fromarray(pixels).save("in/clear.png")
    assert not any(outcome.error for outcome in SegmentJob(["in"], "out", function, {}, device="cpu"))
    assert all(io.read_labels(f"out/{name}.png").equal(segment.slic(io.read_image(f"in/{name}"))) for name in names)
    expected = segment.slic(io.read_image("in/clear.png"), mask=torch.from_numpy(pixels[..., 3] > 0))
    assert io.read_labels("out/clear.png.png").equal(expected)
