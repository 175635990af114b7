"""`pool` on maps that are coarser than the labels, and on values that are not finite."""

import math

import pytest
import torch

import gpuseg
from gpuseg import regions
from tests.samples import label_maps, seeded
from tests.support.counters import count, kernel_path

every_reduction = pytest.mark.parametrize("reduce", ["mean", "sum", "min", "max", "std"])


def enlarged(maps, factors):
    for dim, factor in enumerate(factors, start=-len(factors)):
        maps = maps.repeat_interleave(factor, dim)
    return maps


@pytest.mark.parametrize(
    ("reduce", "expected"),
    [("mean", [3, 6, 7.5]), ("sum", [3, 6, 7.5]), ("min", [3, 3, 3]), ("max", [3, 9, 9]), ("std", [0, 3, 6.75**0.5])],
)
def test_by_hand(reduce, expected):
    """Two cells over three pixels halve the middle one. The last two hold half a pixel of 3, and three halves of 9."""
    values = torch.tensor([[[3.0, 9.0]]])
    assert regions.pool(values, torch.tensor([[0, 1, -1]]), reduce)[:, 0].tolist() == expected[:2]
    last = regions.pool(values, torch.tensor([[-1, 0, 0]]), reduce).item()
    assert last == pytest.approx(expected[2] * (2 if reduce == "sum" else 1))


@every_reduction
@pytest.mark.parametrize(
    ("size", "grid"),
    [((12, 16), (3, 4)), ((9, 11), (4, 7)), ((9, 11), (9, 10)), ((9, 11), (1, 1)), ((5, 6, 7), (2, 4, 3))],
)
def test_equals_pooling_on_a_common_finer_grid(reduce, size, grid, device):
    labels = label_maps(2, *size).to(device)
    values = torch.randn(2, 11, *grid, generator=seeded(0)).to(device).requires_grad_()
    expected = regions.pool(enlarged(values.double(), size), enlarged(labels, grid), reduce)
    expected = expected / math.prod(grid) if reduce == "sum" else expected
    with gpuseg.options(chunk_bytes=1):
        torch.testing.assert_close(regions.pool(values, labels, reduce), expected.float())
    pooled = regions.pool(values, labels, reduce)
    torch.testing.assert_close(pooled, expected.float())
    ours, theirs = (torch.autograd.grad(one.sum(), values)[0] for one in (pooled, expected))
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("reduce", ["mean", "std"])
def test_second_derivatives(reduce, device):
    labels = torch.tensor([[0, 0, 3], [-1, 3, 3], [0, 0, 3]], device=device)
    values = torch.randn(2, 2, 2, dtype=torch.float64, generator=seeded(0)).to(device).requires_grad_()
    assert torch.autograd.gradgradcheck(lambda x: regions.pool(x, labels, reduce), values)


def test_a_constant_map_has_no_deviation_and_no_slope(device):
    values = torch.rand(2, 50, 1, 1, generator=seeded(0)).repeat(1, 1, 5, 7).to(device).requires_grad_()
    pooled = regions.pool(values, label_maps(2, 18, 23).to(device), "std")
    assert not pooled.any()
    assert not torch.autograd.grad(pooled.sum(), values)[0].any()


@every_reduction
@pytest.mark.parametrize("grid", [(2, 3), (4, 6)], ids=["coarse", "full"])
@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_what_is_not_finite_reaches_only_the_rows_that_touch_it(reduce, grid, bad, device):
    labels = torch.tensor([[0, 0, 1, 1, -1, -1]], device=device).repeat(2, 4, 1)
    values = torch.rand(2, 2, *grid, generator=seeded(0)).to(device, torch.float16)
    values[..., -1] = values[1, 0, 0, 0] = -bad if reduce == "min" else bad
    pooled = regions.pool(values.requires_grad_(), labels, reduce)
    assert (~pooled.isfinite()).nonzero().tolist() == [[1, 0, 0]]
    gradient = torch.autograd.grad(pooled[0].sum(), values)[0][0]
    assert gradient.isfinite().all()
    assert not gradient[..., -1].any()


@pytest.mark.parametrize("grid", [(16, 16), (32, 32)], ids=["coarse", "full"])
@pytest.mark.parametrize("bad", [torch.nan, torch.inf, -torch.inf])
def test_the_kernels_pass_on_what_is_not_finite(grid, bad, device):
    pytest.importorskip("triton")
    labels, values = torch.arange(32, device=device).repeat(32, 1) // 16, torch.ones(2, *grid, device=device)
    values[1, 3, -1] = bad
    with kernel_path(device):
        pooled = regions.pool(values, labels)
    assert pooled.isfinite().tolist() == [[True, True], [True, False]]


@every_reduction
def test_a_list_may_mix_grids_dtypes_and_empty_maps(reduce):
    labels = [label_maps(1, 8, 9)[0], label_maps(1, 8, 9, seed=1)[0], label_maps(1, 7, 9)[0], torch.full((8, 9), -1)]
    values = [torch.rand(2, *grid, generator=seeded(0)) for grid in [(3, 4), (8, 9), (3, 4), (2, 2)]]
    values[2] = (255 * values[2]).byte()
    for pooled, *item in zip(regions.pool(values, labels, reduce), values, labels, strict=True):
        assert pooled.equal(regions.pool(*item, reduce))
    torch.testing.assert_close(
        regions.pool(values[2], labels[2], reduce), regions.pool(values[2] / 255, labels[2], reduce)
    )


def test_memory_is_far_below_a_one_hot_tensor_or_an_enlarged_map(device):
    steps = torch.arange(224, device=device) // 7
    labels, values = steps[:, None] * 32 + steps, torch.ones(256, 14, 14, device=device)
    either = 1024 * labels.numel()  # a byte for each region, or four for each channel
    assert count(lambda: regions.pool(values, labels), device).peak_bytes < either / 4


@pytest.mark.parametrize("shape", [(16, 8), (20, 20, 3), (3, 21, 4), (3, 0, 4), (1, 3, 4, 4), (5,)], ids=str)
def test_tokens_channels_last_and_finer_maps_are_refused(shape):
    with pytest.raises(ValueError, match=r"values must have shape \(C, 20, 20\) to match labels, or a coarser"):
        regions.pool(torch.ones(shape), torch.zeros(20, 20, dtype=torch.int64))
