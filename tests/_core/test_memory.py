"""The size of a chunk, and what a call does when memory runs out."""

import weakref
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

import gpuseg
from gpuseg import cluster, video
from gpuseg._core import memory
from gpuseg._core.batch import Batch
from gpuseg._core.calls import public, retrying
from gpuseg.cluster._kmeans import codebook
from gpuseg.video._background import clean_up
from gpuseg.video._shots import shots
from tests.samples import scenes, seeded
from tests.support.clips import made_up

CUDA, GIB = torch.device("cuda", 0), 2**30
LABELS = torch.arange(800).view(8, 10, 10)


@pytest.fixture
def card(monkeypatch):
    """A card of 80 GiB, which may not be asked what is free."""
    fraction = mock.Mock(return_value=1.0)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda index: SimpleNamespace(total_memory=80 * GIB))
    monkeypatch.setattr(torch.cuda, "get_per_process_memory_fraction", fraction)
    for name in ("mem_get_info", "memory_reserved", "memory_allocated"):
        monkeypatch.delattr(torch.cuda, name)
    return fraction


def test_a_chunk_is_a_quarter_of_what_the_process_may_use(card):
    assert memory.chunk_bytes(CUDA) == 20 * GIB
    card.return_value = 0.1
    assert memory.chunk_bytes(CUDA) == 2 * GIB
    with pytest.raises(ValueError, match=r"has 8\.0 GiB"):
        memory.check_fits("this", 9 * GIB, CUDA, "do less")
    card.side_effect = RuntimeError("CUDAPluggableAllocator does not yet support getMemoryFraction")
    assert memory.chunk_bytes(CUDA) == 20 * GIB


def test_a_call_asks_cuda_once(card):
    assert public(lambda: [memory.chunk_length(CUDA, GIB, 100) for _ in range(3)])() == [20] * 3
    assert card.call_count == 1


def test_what_counts_as_out_of_memory():
    with pytest.raises(RuntimeError) as host:
        torch.empty(2**60, dtype=torch.uint8)
    library = RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`")
    runtime = torch.AcceleratorError("CUDA error: out of memory")
    assert all(map(memory.is_out_of_memory, [host.value, library, runtime, torch.OutOfMemoryError(), MemoryError()]))
    others = torch.AcceleratorError("an illegal memory access"), OSError("cannot read 'out of memory.png'")
    assert not any(map(memory.is_out_of_memory, others))


def copier(most, seen, error=torch.OutOfMemoryError):
    """Return a public function that fails on a chunk of more than `most` items."""

    def stage(chunk):
        seen.append(len(chunk.items))
        if len(chunk.items) > most:
            raise error
        return chunk.labels

    return public(lambda labels: Batch(labels=labels).map(stage, bytes_per_pixel=1))


@pytest.mark.parametrize("form", [torch.clone, list])
def test_the_chunk_is_halved_for_this_call_alone(form):
    copy = copier(2, seen := [])
    for _ in range(2):
        assert torch.stack(list(copy(form(LABELS)))).equal(LABELS)
    assert seen == [8, 4, 2, 2, 2, 2] * 2


@pytest.mark.parametrize("form", [torch.clone, list])
def test_an_item_that_does_not_fit_alone_raises(form):
    with pytest.raises(torch.OutOfMemoryError):
        copier(0, seen := [])(form(LABELS))
    assert seen == [8, 4, 2, 1]


def test_a_stated_budget_is_halved_too():
    with gpuseg.options(chunk_bytes=400):
        copier(2, seen := [])(LABELS)
    assert seen == [4, 2, 2, 2, 2]


def test_other_errors_are_not_tried_again():
    with pytest.raises(torch.AcceleratorError):
        copier(0, seen := [], torch.AcceleratorError)(LABELS)
    assert seen == [8]


def test_only_the_outermost_call_retries():
    inner = copier(0, seen := [])
    outer = public(lambda: Batch(labels=LABELS).map(lambda chunk: inner(chunk.labels), bytes_per_pixel=1))
    with pytest.raises(torch.OutOfMemoryError):
        outer()
    assert seen == [8, 4, 2, 1]


def test_a_failed_attempt_is_let_go_of_before_the_next():
    held = []

    @retrying
    def work():
        assert all(reference() is None for reference in held)
        cycle = [torch.ones(1)]
        cycle.append(cycle)
        held.append(weakref.ref(cycle[0]))
        if memory.chunk_length(torch.device("cpu"), 1, 4) > 1:
            raise torch.OutOfMemoryError

    work()
    assert len(held) == 3


def failing_call(module, name, number):
    """Patch a function so that its call of this number, from 1, runs out of memory."""
    function = getattr(module, name)

    def fail_once(*arguments):
        if spy.call_count == number:
            raise torch.OutOfMemoryError
        return function(*arguments)

    spy = mock.Mock(side_effect=fail_once)
    return mock.patch.object(module, name, spy)


@pytest.mark.parametrize("model", [video.RunningAverage, video.MixtureBackground])
def test_a_background_model_learns_each_frame_once(model, device):
    frames = made_up("shadow", 12, (21, 26))[0].to(device)
    calm, pressed = model(), model()
    expected = calm(frames)
    with gpuseg.options(chunk_bytes=4 * 21 * 26 * clean_up.BYTES_PER_PIXEL):
        with failing_call(clean_up, "clean_up", 2) as spy:
            assert pressed(frames).equal(expected)
        assert spy.call_count == 2 + 6
    torch.testing.assert_close(pressed.state_dict(), calm.state_dict(), rtol=0, atol=0)


def test_a_shot_detector_counts_each_frame_once(device):
    frames = scenes(4, 3, 20, 28).repeat_interleave(30, 0).to(device)
    calm, pressed = video.ShotDetector(), video.ShotDetector()
    expected = calm(frames)
    with gpuseg.options(chunk_bytes=60 * 3 * shots._BYTES_PER_PLANE), failing_call(shots, "thumbnails", 2) as spy:
        assert pressed(frames).tolist() == expected.tolist() == [30, 60, 90]
    assert spy.call_count == 2 + 4
    torch.testing.assert_close(pressed.state_dict(), calm.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("number", [1, 2])  # while centres are placed, and after
def test_a_codebook_learns_each_batch_once(number, device):
    points = torch.randn(2000, 3, generator=seeded(0)).to(device)
    calm, pressed = (cluster.Codebook(5, 3, device=device) for _ in range(2))
    expected = calm.update(points)
    with failing_call(codebook, "sum_columns", number) as spy:
        assert pressed.update(points).equal(expected)
    assert spy.call_count > 3
    torch.testing.assert_close(pressed.state_dict(), calm.state_dict())
