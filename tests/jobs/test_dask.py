import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from typer.testing import CliRunner

from gpuseg import segment
from gpuseg.cli import app
from gpuseg.jobs import RunStopped, SegmentJob
from gpuseg.jobs._device import choose_device
from tests.jobs.folders import (
    failures,
    files,
    have_right_labels,
    run,
    save,
    save_many,
    versions,
    wait_until,
    workers_of,
)
from tests.jobs.shards import is_right_copy, save_shard

dask = pytest.importorskip("dask")
distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.slow

ON_LOOPBACK = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
NO_PAGES = {"scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Two worker processes, in a folder of their own, that are started again when they die."""
    with (
        chdir(tmp_path_factory.mktemp("workers")),
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
    ):
        cluster = distributed.LocalCluster(n_workers=2, **ON_LOOPBACK, **NO_PAGES)
    with cluster:
        yield cluster


def command(*arguments):
    return CliRunner().invoke(app, ["segment", "in", "-o", "out", *arguments], catch_exceptions=False)


def test_a_killed_worker_loses_nothing(cluster):
    names = save_many(90, side=100)
    run([f"in/{name}" for name in names[:10]])
    before = versions()
    with distributed.Client(cluster, set_as_default=False) as client:
        victim = min(client.run(os.getpid).values())

    def kill_mid_run():
        wait_until(lambda: len(files("out")) > 20)
        os.kill(victim, signal.SIGKILL)
        Path("out/0/000.png.png.0123456789ab.part").touch()  # as if it had been writing
        return len(files("out")), len(cluster.scheduler.tasks)

    with ThreadPoolExecutor(1) as pool:
        killing = pool.submit(kill_mid_run)
        result = command("--scheduler", cluster.scheduler_address)
    written, in_flight = killing.result()
    assert written < 90 and in_flight <= 8  # four, and four that are being forgotten
    assert result.exit_code == 0 and "80 of 90 images" in result.stdout and "10 already done" in result.stdout
    assert have_right_labels(names) and before.items() < versions().items() and len(files("out")) == 91


def test_an_image_that_kills_workers_fails_alone(cluster):
    def felzenszwalb(images):
        if any(image.shape[1] == 50 for image in images):
            os.kill(os.getpid(), signal.SIGKILL)
        return segment.felzenszwalb(images)

    names = save_many(16)
    save("in/0/killer.png", (50, 50))
    Path("in/bad.png").touch()
    assert len(list(SegmentJob(["in"], "out", felzenszwalb, {}, scheduler=cluster.scheduler_address))) == 18
    assert have_right_labels(names) and len(failures()) == 2
    assert "kills its Dask worker" in failures()["in/0/killer.png"]
    assert failures()["in/bad.png"] == "cannot read in/bad.png: the file is empty"


def test_shards_go_to_workers_that_have_processes_of_their_own(cluster):
    shards = [save_shard(f"in/{number}.tar", 7, first=7 * number) for number in range(3)]
    Path("in/cut.tar").write_bytes(Path("in/0.tar").read_bytes()[:3000])
    result = command("--scheduler", cluster.scheduler_address, "--workers", "1")
    assert "21 of 22 images" in result.stdout and list(failures()) == ["in/cut.tar"]
    assert all(map(is_right_copy, shards))
    assert "21 already done" in command("--scheduler", cluster.scheduler_address).stdout
    with distributed.Client(cluster, set_as_default=False) as client:
        wait_until(lambda: not any(map(workers_of, client.run(os.getpid).values())))


def test_a_device_that_the_workers_lack_stops_the_run(cluster):
    save("in/a.png")
    result = command("--scheduler", cluster.scheduler_address, "--device", "cuda:999")
    assert result.exit_code == 3 and "cuda:999 is not available" in result.stderr


def test_a_scheduler_that_goes_away_stops_the_run(monkeypatch):
    monkeypatch.setattr("gpuseg.jobs.segment._dask.SECONDS_TO_CONNECT", 1)
    save("in/a.png")
    with distributed.LocalCluster(n_workers=0, **ON_LOOPBACK, **NO_PAGES) as empty, ThreadPoolExecutor(1) as pool:
        outcomes = pool.submit(
            list, SegmentJob(["in"], "out", segment.felzenszwalb, {}, scheduler=empty.scheduler_address)
        )
        wait_until(lambda: empty.scheduler.tasks)
        empty.close()
        with pytest.raises(RunStopped, match="lost the Dask scheduler"):
            outcomes.result()


def test_an_unreachable_scheduler_is_refused(monkeypatch):
    monkeypatch.setattr("gpuseg.jobs.segment._dask.SECONDS_TO_CONNECT", 0.3)
    save("in/a.png")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        result = command("--scheduler", f"127.0.0.1:{deaf.getsockname()[1]}")
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1) and "cannot reach a Dask scheduler" in result.stderr
    assert not Path("out").exists()


def test_workers_on_one_machine_take_different_gpus_however_they_number_them(monkeypatch, tmp_path):
    from gpuseg.jobs.segment import _dask

    def gpu_of_a_worker_that_sees(gpus):
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(gpus))
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda index: SimpleNamespace(uuid=gpus[index]))
        return gpus[choose_device("cuda", _dask._local_rank.__wrapped__()).index]

    monkeypatch.setattr(_dask.tempfile, "gettempdir", lambda: tmp_path)
    for views, taken in ((["abc"] * 4, "abca"), (["abcd", "bcda", "cdab", "dabc"], "abcd"), (["ab", "cd"], "ac")):
        with _dask._rank_lock:  # which frees the local ranks as it ends
            assert "".join(map(gpu_of_a_worker_that_sees, views)) == taken
