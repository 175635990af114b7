"""Every public function on a device that is short of memory, and on one that has no float64."""

import gc
import math

import pytest
import torch

import gpuseg
from gpuseg import cluster, segment
from gpuseg._core import memory
from tests.contracts.test_contracts import CASES, every_case
from tests.support.counters import Counter

ROOMY = 2**30  # a chunk that holds any case whole
MPS = torch.device("mps")


class Scarce(Counter):
    """Runs out of memory whenever the tensors that were made inside take more than `room` bytes."""

    def __init__(self, room=math.inf):
        super().__init__()
        self.room, self.refusals = room, 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        before = self._live_bytes
        result = super().__torch_dispatch__(func, types, args, kwargs)
        if self._live_bytes > max(self.room, before):
            self.refusals += 1
            raise torch.OutOfMemoryError("out of memory")
        return result


@pytest.fixture(autouse=True)
def quick_collections():
    """Keep what exists already out of the collections between attempts."""
    gc.freeze()
    yield
    gc.unfreeze()


@every_case
@pytest.mark.slow
def test_a_call_that_fits_in_its_smallest_chunks_succeeds(case, device):
    def run(chunk_bytes, room=math.inf):
        with gpuseg.options(chunk_bytes=chunk_bytes, backend="torch"), Scarce(room) as scarce:
            return case.run(tensors), scarce

    tensors = case.on(device)
    least = run(1)[1].counts.peak_bytes
    expected, whole = run(ROOMY)
    if whole.counts.peak_bytes < 1.1 * least:
        pytest.skip("smaller chunks would save this case nothing")
    actual, scarce = run(ROOMY, room=(least + whole.counts.peak_bytes) / 2)
    assert scarce.refusals
    case.assert_same(actual, expected)


@every_case
def test_every_chunk_is_sized_where_it_can_be_halved(case, device, monkeypatch):
    def chunk_bytes(device):
        assert memory.current_attempt(), "mark the function @public, or its pure step @retrying"
        return ROOMY

    monkeypatch.setattr(memory, "chunk_bytes", chunk_bytes)
    case.run(case.on(device))


def on_mps(tensor):
    """Return a tensor without values that says it is on MPS, as does what is moved to its device."""
    return tensor.to("meta")


@pytest.fixture
def refused(monkeypatch):
    to = torch.Tensor.to

    def device(tensor):
        return MPS if tensor.is_meta else torch._C.TensorBase.device.__get__(tensor)

    def moved(tensor, *arguments, **keywords):
        return to(tensor, *(("meta",) if arguments == (MPS,) else arguments), **keywords)

    monkeypatch.setattr(torch.Tensor, "device", property(device))
    monkeypatch.setattr(torch.Tensor, "to", moved)
    return lambda: pytest.raises(ValueError, match=r"MPS has no float64.*\.cpu\(\)")


@pytest.mark.parametrize("case", [case for case in CASES if case.covers is not cluster.Codebook], ids=str)
def test_mps_is_refused_with_a_remedy(case, refused):
    with refused():
        case.run({name: on_mps(tensor) for name, tensor in case.tensors.items()})


def test_codebooks_and_trees_refuse_mps(refused):
    points, tree = on_mps(torch.ones(4, 2)), segment.hierarchy(torch.eye(4), n_leaves=4)
    merges = cluster.Dendrogram(*map(on_mps, tree.tree))
    moved = segment.Hierarchy(on_mps(tree.leaves), merges, on_mps(tree.colors))
    for call in (
        lambda: cluster.Codebook(2, 2, device="mps"),
        lambda: cluster.Codebook(2, 2).update(points),
        lambda: cluster.Codebook(2, 2)(points),
        lambda: cluster.Codebook.from_centers(points),
        lambda: cluster.Dendrogram.from_merges(merges.children, merges.heights, merges.valid),
        lambda: merges.cut(2),
        lambda: moved.cut(2),
        moved.contours,
        moved.boxes,
    ):
        with refused():
            call()
