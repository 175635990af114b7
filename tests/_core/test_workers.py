"""Stopping the jobs of `map_in_order`. A job that is not stopped ends only at PATIENCE, and leaves a mark."""

import importlib
import signal
import subprocess
import sys
import threading
import time

import pytest
import torch

from gpuseg._core import workers
from gpuseg._core.workers import map_in_order

PATIENCE = 30


@pytest.fixture(autouse=True)
def two_workers(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    before = set(threading.enumerate())
    yield
    assert set(threading.enumerate()) <= before


class Endless:
    def __init__(self):
        self.started, self.finished, self.running = [], [], threading.Semaphore(0)

    def __call__(self, job):
        self.started.append(job)
        self.running.release()
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            try:
                torch.ones(100).sum()
            except Exception:  # as a job that isolates failures does
                continue
        self.finished.append(job)


def test_ctrl_c_drops_the_queued_jobs_and_stops_the_running_ones():
    endless = Endless()

    def work(job):
        if job == 1:
            endless.running.acquire()
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        endless(job)

    with pytest.raises(KeyboardInterrupt):
        list(map_in_order(work, range(9), side_by_side=True))
    assert set(endless.started) <= {0, 1}
    assert endless.finished == []


@pytest.mark.parametrize("culprit", [0, 1])
def test_an_error_waits_for_no_other_job(culprit):
    endless = Endless()

    def work(job):
        if job == culprit:
            endless.running.acquire()
            raise ValueError("bad chunk")
        endless(job)

    with pytest.raises(ValueError, match="bad chunk"):
        list(map_in_order(work, range(9), side_by_side=True))
    assert set(endless.started) <= {0, 1, 2}
    assert endless.finished == []


def test_closing_the_iterator_stops_its_jobs():
    endless = Endless()
    results = map_in_order(lambda job: job and endless(job), range(9), side_by_side=True)
    next(results)
    endless.running.acquire()
    results.close()
    assert endless.finished == []


def test_an_import_is_not_stopped_halfway(tmp_path, monkeypatch):
    endless, importing, looked = Endless(), threading.Event(), threading.Event()
    (tmp_path / "slow_to_load.py").write_text("import sys\nsys.halfway()\nwhole = True")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "halfway", lambda: (importing.set(), looked.wait(PATIENCE)), raising=False)
    interrupt = workers._Crew._interrupt
    monkeypatch.setattr(workers._Crew, "_interrupt", lambda crew: (interrupt(crew), looked.set())[0])

    def work(job):
        if job:
            importing.wait(PATIENCE)
            raise ValueError("bad chunk")
        importlib.import_module("slow_to_load")
        endless(job)

    with pytest.raises(ValueError, match="bad chunk"):
        list(map_in_order(work, range(2), side_by_side=True))
    assert sys.modules.pop("slow_to_load").whole
    assert endless.finished == []


def test_an_iterator_left_open_does_not_block_the_exit():
    script = """
import torch
from gpuseg._core.workers import map_in_order
torch.set_num_threads(2)
def work(job):
    while job:
        torch.ones(100).sum()
results = map_in_order(work, range(9), side_by_side=True)
next(results)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=4 * PATIENCE)
    assert (done.returncode, done.stderr) == (0, "")
