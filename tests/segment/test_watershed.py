"""`segment.watershed`: by hand, against its sequential definition, and against scikit-image."""

import numpy as np
import pytest
import torch

from gpuseg import regions
from gpuseg.segment import watershed
from tests.samples import masks, same_partition, seeded
from tests.support import data as datasets
from tests.support.counters import count
from tests.support.watershed import sequential_watershed

DTYPES = [torch.uint8, torch.int8, torch.int16, torch.uint16, torch.int32, torch.uint32, torch.int64, torch.uint64]
DTYPES += [torch.float16, torch.bfloat16, torch.float32, torch.float64]


def row(*values, **options):
    return torch.tensor([values], **options)


def terrain(seed, size):
    """Noise of 2, 4 or 1,000 levels, in blocks for every other seed, which make wide plateaus."""
    elevation = torch.randint((2, 4, 1000)[seed % 3], size, generator=seeded(seed))
    for axis, length in enumerate(size if seed % 2 else ()):
        elevation = elevation.repeat_interleave(3, axis).narrow(axis, 0, length)
    return (elevation - 1).to((torch.float32, torch.int16, torch.float64, torch.int64, torch.float32)[seed % 5])


def scattered_markers(seed, size):
    numbers = torch.randint(-3, 9, size, generator=seeded(seed + 100))
    return numbers.where(torch.rand(size, generator=seeded(seed + 200)) < 0.04, -1)


def test_markers_keep_their_numbers_and_meet_at_the_ridge(device):
    elevation, markers = row(0, 1, 2, 9, 3, 0, 4, 1, device=device), row(2**40, -1, -1, -1, -1, -1, -1, 0)
    assert watershed(elevation, markers.to(device)).tolist() == [[2**40] * 4 + [0] * 4]


def test_what_no_marker_reaches_gets_no_label(device):
    mask, markers = row(True, True, False, True, True, device=device), row(-1, 4, 6, -1, -1, device=device)
    elevation = row(0, 1, torch.nan, 1, 0, device=device)
    assert watershed(elevation, markers, mask=mask).tolist() == [[4, 4, -1, -1, -1]]
    assert watershed(elevation, mask=mask).tolist() == [[0, 0, -1, 1, 1]]
    assert watershed(elevation, mask=mask, min_depth=9).tolist() == [[0, 0, -1, 1, 1]]
    assert (watershed(elevation, torch.full_like(markers, -1), mask=mask) == -1).all()
    assert (watershed(elevation, mask=torch.zeros_like(mask)) == -1).all()


def test_a_flat_image_goes_to_the_nearest_marker(device):
    points = torch.tensor([[3, 4], [30, 9], [14, 38]])
    markers = torch.full((33, 41), -1).index_put_(tuple(points.T), torch.arange(3))
    labels = watershed(torch.zeros(33, 41, device=device), markers.to(device)).cpu()
    steps = (torch.cartesian_prod(torch.arange(33), torch.arange(41))[:, None] - points).abs().sum(2)
    assert steps.gather(1, labels.view(-1, 1))[:, 0].equal(steps.amin(1))


@pytest.mark.parametrize("size", [(1, 1), (1, 7), (7, 1), (6, 5)])
def test_a_flat_image_is_one_basin(size, device):
    for connectivity in (4, 8):
        assert not watershed(torch.ones(size, device=device), connectivity=connectivity).any()


def test_min_depth_is_measured_from_the_higher_floor(device):
    elevation = row(0, 5, 2, 9, 1, device=device)
    found = [watershed(elevation, min_depth=depth).tolist()[0] for depth in (3, 3.5, 8, 8.5)]
    assert found == [[0, 0, 1, 2, 2], [0, 0, 0, 1, 1], [0, 0, 0, 1, 1], [0] * 5]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_only_the_order_of_elevations_counts(dtype, device):
    elevation = torch.randint(6, (12, 14), generator=seeded(0)).to(device)
    assert watershed((elevation * 20 - 50 * dtype.is_signed).to(dtype)).equal(watershed(elevation))


def test_elevations_are_not_rounded(device):
    bumps = row(0, 1, 0, device=device)
    for elevation in (bumps + 2**60, bumps.double() * 1e-14 + 1, bumps * 1e-42, bumps.bool()):
        assert watershed(elevation).max() == 1
    for dtype in (torch.float32, torch.float64):
        assert not watershed(row(-0.0, 0.0, -0.0, dtype=dtype, device=device)).any()


@pytest.mark.parametrize(("size", "connectivity"), [((17, 19), 4), ((16, 13), 8), ((5, 7, 6), 6), ((4, 6, 5), 26)])
@pytest.mark.parametrize("kind", ["minima", "markers", "depth"])
def test_equals_the_sequential_definition(size, connectivity, kind, device):
    for seed in range(18):
        elevation, mask = terrain(seed, size), masks(*size, seed=seed) if seed % 4 == 1 else None
        markers = scattered_markers(seed, size) if kind == "markers" else None
        options = {"connectivity": connectivity, "min_depth": (1, 2, 250)[seed % 3] if kind == "depth" else 0}
        expected = sequential_watershed(*(x if x is None else x.numpy() for x in (elevation, markers, mask)), **options)
        elevation, markers, mask = (x if x is None else x[None].to(device) for x in (elevation, markers, mask))
        assert watershed(elevation[None], markers, mask=mask, **options)[0].tolist() == expected.tolist()


def test_distinct_elevations_give_scikit_images_basins(device):
    peer = pytest.importorskip("skimage.segmentation").watershed
    for size, connectivity, axes in [((30, 40), 4, 1), ((30, 40), 8, 2), ((8, 9, 10), 6, 1), ((8, 9, 10), 26, 3)]:
        elevation = torch.rand(size, generator=seeded(0), dtype=torch.float64)
        labels = watershed(elevation[None, None].to(device), connectivity=connectivity)
        assert same_partition(labels, peer(elevation.numpy(), connectivity=axes))


def test_markers_on_a_photographs_gradient_agree_with_scikit_image(device):
    peer, filters = pytest.importorskip("skimage.segmentation").watershed, pytest.importorskip("skimage.filters")
    elevation = filters.sobel(filters.gaussian(datasets.photographs(1)[0, 1].numpy(), 2))
    markers = np.zeros(elevation.shape, dtype=np.int64)
    markers[20::40, 20::40] = np.arange(1, 97).reshape(8, 12)
    labels = watershed(torch.from_numpy(elevation).to(device), torch.from_numpy(markers - 1).to(device))
    assert (labels.cpu().numpy() + 1 == peer(elevation, markers)).mean() >= 0.995


def test_deeper_basins_are_connected_unions_of_shallower_ones(device):
    elevation = torch.rand(2, 1, 40, 50, generator=seeded(3)).to(device)
    fine, coarse = (watershed(elevation, min_depth=depth) for depth in (0.2, 0.45))
    assert regions.connected_components(coarse, connectivity=4).equal(coarse)
    for small, large in zip(fine, coarse, strict=True):
        assert 0 < large.max() < small.max()
        assert same_partition(small, small * 10_000 + large)


def test_a_long_slope_takes_few_waits(device):
    elevation = torch.arange(20_000, device=device)[None] + row(0, 3, device=device).repeat(1, 10_000)
    markers = torch.full_like(elevation, -1).index_fill_(1, torch.tensor([0], device=device), 5)
    assert (watershed(elevation, markers) == 5).all()
    assert count(lambda: watershed(elevation, markers), device).waits < 40


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"elevation": torch.zeros(3, 6, 7)}, ValueError, "elevation must have one channel"),
        ({"elevation": torch.full((6, 7), torch.nan)}, ValueError, "elevation must be finite"),
        ({"markers": torch.zeros(6, 7)}, TypeError, "markers must hold integers"),
        ({"markers": torch.zeros(6, 7, dtype=torch.bool)}, TypeError, "connected_components"),
        ({"markers": torch.zeros(7, 6, dtype=torch.int64)}, ValueError, "markers must have shape"),
        ({"markers": torch.zeros(6, 7, dtype=torch.int64), "min_depth": 1}, ValueError, "0 with markers"),
        ({"min_depth": -1}, ValueError, "min_depth"),
        ({"connectivity": 2}, ValueError, "connectivity"),
    ],
)
def test_bad_arguments_are_refused(arguments, error, words):
    with pytest.raises(error, match=words):
        watershed(**{"elevation": torch.zeros(6, 7)} | arguments)
