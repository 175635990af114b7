"""What `backend="auto"` does when Triton cannot build a kernel. Without a GPU, the interpreter stands in for one."""

import subprocess
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch
from triton.runtime.errors import OutOfResources, PTXASError

import gpuseg
from gpuseg import segment, video
from gpuseg.ops import backend, launch
from tests.samples import scenes

BUILD_FAILURES = {
    "no-compiler": RuntimeError("Failed to find C compiler. Please specify via CC environment variable"),
    "no-Python.h": subprocess.CalledProcessError(1, ["gcc", "driver.c"]),
    "no-libcuda": AssertionError("libcuda.so cannot found!"),
    "old-card": PTXASError("Feature '.relaxed' requires .target sm_70 or higher"),
    "small-card": OutOfResources(65536, 49152, "shared memory"),
}
NOT_BUILD_FAILURES = {
    "torch-memory": torch.OutOfMemoryError("CUDA out of memory"),
    "triton-memory": RuntimeError("Triton Error [CUDA]: out of memory"),
    "fault": torch.AcceleratorError("CUDA error: an illegal memory access was encountered"),
}


@pytest.fixture
def triton(monkeypatch, device):
    """A device that has not been tried, on which every launch after the first `good` raises `error`."""
    state, program = SimpleNamespace(launches=0, good=0, error=None), type(launch.lanes)
    run = program.run

    def failing(*arguments, **keywords):
        state.launches += 1
        if state.error and state.launches > state.good:
            time.sleep(0.01)  # lets other threads in
            raise state.error
        return run(*arguments, **keywords)

    monkeypatch.setattr(program, "run", failing)
    monkeypatch.setattr(backend, "AUTO_DEVICE", device.type)
    monkeypatch.setattr(backend, "_kernels_work", {})
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("ignore")
        warnings.filterwarnings("always", "gpuseg")
        state.said = said
        yield state


def labels(device, **options):
    with gpuseg.options(**options):
        return segment.felzenszwalb(scenes(1, 3, 9, 11).to(device), 50, min_size=3)


def test_a_device_is_tried_once(triton, device):
    assert backend.uses_kernels(device) and backend.uses_kernels(device)
    assert (triton.launches, triton.said) == (1, [])


@pytest.mark.parametrize("good", [0, 1, 6])  # the trial fails, or a later kernel does
@pytest.mark.parametrize("failure", BUILD_FAILURES)
def test_auto_says_once_that_it_falls_back(failure, good, triton, device):
    triton.error, triton.good = BUILD_FAILURES[failure], good
    for _ in range(2):
        assert labels(device).equal(labels(device, backend="torch"))
    (warning,) = triton.said
    assert str(triton.error) in str(warning.message) and str(device) in str(warning.message)
    assert triton.launches == good + 1
    with pytest.raises(type(triton.error)):
        labels(device, backend="triton")


def test_a_model_learns_each_frame_once_whichever_kernel_fails(triton, device):
    def learn(**options):
        model = video.MixtureBackground()
        with gpuseg.options(**options):
            return model(scenes(3, 3, 8, 8).to(device)), model.state_dict()

    expected = learn(backend="torch")
    learn()
    launches, triton.error = triton.launches, BUILD_FAILURES["old-card"]
    for triton.good in range(launches):
        triton.launches = 0
        backend._kernels_work.clear()
        torch.testing.assert_close(learn(), expected, rtol=0, atol=0)
    assert len(triton.said) == launches > 3


def test_a_triton_that_cannot_be_imported_is_given_up(triton, device, monkeypatch):
    def broken(name):
        raise ImportError("libtriton.so: undefined symbol")

    monkeypatch.setattr(backend, "import_module", broken)
    assert not backend.uses_kernels(device)
    assert len(triton.said) == 1


def test_a_wrong_result_fails_the_trial(triton, device, monkeypatch):
    monkeypatch.setattr("gpuseg.ops.graph.pointers_kernels.roots", lambda parent, depth: parent)
    assert not backend.uses_kernels(device)
    assert "wrong result" in str(triton.said[0].message)


def test_other_devices_keep_their_kernels(triton, device, monkeypatch):
    other = torch.device(device.type, 1)
    triton.error = BUILD_FAILURES["old-card"]
    assert not backend.uses_kernels(device)
    monkeypatch.setattr(backend, "_run_a_kernel", lambda device: None)
    assert backend.uses_kernels(other) and not backend.uses_kernels(device)


@pytest.mark.parametrize("good", [0, 3])
@pytest.mark.parametrize("failure", NOT_BUILD_FAILURES)
def test_lack_of_memory_and_faults_reach_the_caller(failure, good, triton, device):
    triton.error, triton.good = NOT_BUILD_FAILURES[failure], good
    with pytest.raises(RuntimeError) as raised:
        labels(device)
    assert raised.value is triton.error
    triton.error = None
    assert backend.uses_kernels(device) and not triton.said


def test_a_fault_that_triton_reports_reaches_the_caller(triton, device, monkeypatch):
    def synchronize(device):
        raise NOT_BUILD_FAILURES["fault"]

    triton.error, triton.good = RuntimeError("Triton Error [CUDA]: an illegal memory access was encountered"), 3
    monkeypatch.setattr(torch.get_device_module(device), "synchronize", synchronize)
    with pytest.raises(torch.AcceleratorError):
        labels(device)
    assert not triton.said


@pytest.mark.parametrize("good", [0, 1])
def test_threads_share_one_trial_and_one_warning(good, triton, device):
    def work(_):
        together.wait()
        return labels(device)

    triton.error, triton.good, together = BUILD_FAILURES["old-card"], good, threading.Barrier(4)
    with ThreadPoolExecutor(4) as pool:
        assert all(result.equal(labels(device, backend="torch")) for result in pool.map(work, range(4)))
    assert len(triton.said) == 1
    assert good or triton.launches == 1
