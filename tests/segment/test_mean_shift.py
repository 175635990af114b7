import pytest
import torch
from torch.nn.functional import max_pool2d

from gpuseg.ops.reduce.numbering import renumber
from gpuseg.regions._parts import connected_parts
from gpuseg.segment import mean_shift
from gpuseg.segment._mean_shift import shift
from gpuseg.segment._mean_shift.cells import Lattice
from gpuseg.segment._mean_shift.shift import joint_modes
from tests.samples import masks, same_partition, scenes, seeded
from tests.support.counters import Counter, count


def shapes(channels, noise):
    """Four rectangles behind a disc, and their labels."""
    y, x = torch.meshgrid(torch.arange(60), torch.arange(80), indexing="ij")
    truth = ((x > 35) + 2 * (y > 25)).masked_fill((x - 36) ** 2 + (y - 30) ** 2 < 200, 4)
    levels = torch.stack([torch.linspace(0.1, 0.9, 5).roll(channel) for channel in range(channels)])
    return levels[:, truth] + noise * torch.randn(channels, 60, 80, generator=seeded(0)), truth


def near_an_edge(truth, reach):
    highest, lowest = (sign * max_pool2d(sign * truth[None].float(), 2 * reach + 1, 1, reach)[0] for sign in (1, -1))
    return highest != lowest


def modes_from_all_pairs(colors, mask, lattice, tolerance, steps):
    position = torch.cartesian_prod(*map(torch.arange, mask.shape)) * torch.tensor(lattice.pitch)
    seeds = points = torch.cat([position, colors.flatten(1).T], 1)[mask.flatten()]
    moving = torch.ones(len(points), 1, dtype=torch.bool)
    for _ in range(steps):
        window = ((seeds[:, None] - points).square().sum(2) <= lattice.radius**2).double()
        means = torch.where(moving, (window @ points / window.sum(1, keepdim=True) + 0.5).floor(), seeds)
        seeds, moving = means, (means - seeds).square().sum(1, keepdim=True) > (tolerance * lattice.radius) ** 2
    return seeds


@pytest.mark.parametrize(
    ("size", "lattice"),
    [
        ((19, 23), Lattice((8, 8), 64)),
        ((17, 14), Lattice((15, 15), 67.5)),
        ((1, 50), Lattice((7, 7), 70)),
        ((9, 3), Lattice((1, 1), 100)),
        ((10, 11), Lattice((64, 64), 64)),
        ((6, 7, 9), Lattice((55, 22, 22), 66)),
    ],
)
@pytest.mark.parametrize("offset", [0, 10**6])  # exact in float32, and only in float64
def test_modes_equal_those_from_all_pairs(size, lattice, offset, device):
    mask = masks(2, *size)
    colors = (scenes(2, 3, *size).double() - 128 + offset) * mask[:, None]
    modes = joint_modes(colors.to(device), mask.to(device), lattice, 0.03, 7).cpu()
    for item in range(2):
        assert modes[item][:, mask[item]].T.equal(modes_from_all_pairs(colors[item], mask[item], lattice, 0.03, 7))


@pytest.mark.parametrize(("channels", "noise"), [(1, 0.02), (3, 0.05), (12, 0.02)])
def test_defaults_recover_noisy_shapes(channels, noise, device):
    image, truth = shapes(channels, noise)
    labels = mean_shift(image.to(device)).cpu()
    assert labels.max() == 4
    # Noise can give a pixel on an edge the colour of the other side. Every other pixel must be right.
    on_edge, is_wrong = near_an_edge(truth, 1), labels != renumber(truth[None])[0]
    assert not is_wrong[~on_edge].any()
    assert is_wrong[on_edge].float().mean() < 0.02


def test_noise_wider_than_the_bandwidth_still_leaves_the_shapes():
    """The nearest colours are 4.3 σ apart, so 1.5% of their pixels are nearer the wrong one."""
    image, truth = shapes(3, 0.08)
    labels = mean_shift(image)
    assert labels.max() == 4
    is_wrong = labels != renumber(truth[None])[0]
    assert is_wrong.float().mean() < 0.005
    assert not is_wrong[~near_an_edge(truth, 3)].any()


def test_grey_is_treated_as_it_would_be_in_rgb():
    image = torch.tensor([0.2, 0.22, 0.28]).repeat_interleave(12).expand(12, 36)
    assert mean_shift(image)[0, ::12].tolist() == [0, 0, 1]
    assert mean_shift(image.expand(3, -1, -1)).equal(mean_shift(image))


def test_the_colour_bandwidth_decides_which_steps_count():
    image = torch.tensor([0.2, 0.25, 0.8]).repeat_interleave(10).expand(10, 30)
    assert mean_shift(image, color_bandwidth=0.03)[0, ::10].tolist() == [0, 1, 2]
    assert mean_shift(image, color_bandwidth=0.2)[0, ::10].tolist() == [0, 0, 1]
    assert mean_shift(image, color_bandwidth=2)[0, ::10].tolist() == [0, 0, 0]


def test_a_cluster_continues_behind_a_thin_line_but_not_a_wide_one():
    image = torch.zeros(10, 50)
    image[:, 10], image[:, 20:40] = 1, 1
    columns = [0, 10, 15, 30, 45]
    assert mean_shift(image, min_size=1)[0, columns].tolist() == [0, 1, 2, 3, 4]
    assert mean_shift(image, min_size=1, connected=False)[0, columns].tolist() == [0, 1, 0, 2, 3]


def test_connectivity_decides_whether_corners_touch():
    assert mean_shift(torch.eye(2), min_size=1).tolist() == [[0, 1], [2, 3]]
    assert mean_shift(torch.eye(2), min_size=1, connectivity=8).tolist() == [[0, 1], [1, 0]]


def test_a_small_region_joins_the_nearest_colour():
    image = torch.tensor([[0, 0, 0, 0.7, 1, 1, 1]])
    assert mean_shift(image, min_size=2).tolist() == [[0, 0, 0, 1, 1, 1, 1]]


@pytest.mark.parametrize("seed", range(4))
def test_regions_are_connected_numbered_and_large_enough(seed, device):
    images = torch.rand(2, 2, 25, 30, generator=seeded(seed)).to(device)
    mask, connectivity = masks(2, 25, 30, seed=seed).to(device), (4, 8)[seed % 2]
    labels = mean_shift(images, spatial_bandwidth=3, min_size=12, mask=mask, connectivity=connectivity)
    assert (labels >= 0).equal(mask)
    assert labels.equal(connected_parts(labels, connectivity))
    for item, parts in zip(labels, connected_parts(mask.long() - 1, connectivity), strict=True):
        area, part_area = (torch.bincount(some[item >= 0])[some[item >= 0]] for some in (item, parts))
        assert (area >= part_area.clamp(max=12)).all()


def test_masked_pixels_influence_nothing():
    images, mask = scenes(2, 3, 20, 24) / 255, masks(2, 20, 24)
    mask[1] = False
    expected = mean_shift(images, min_size=5, mask=mask)
    assert (expected[1] == -1).all()
    for value in (torch.nan, -1e30):
        assert mean_shift(images.masked_fill(~mask[:, None], value), min_size=5, mask=mask).equal(expected)
    assert mean_shift(images, min_size=5, mask=torch.ones_like(mask)).equal(mean_shift(images, min_size=5))


def test_the_same_picture_in_any_type_or_range():
    image = scenes(1, 3, 24, 24)[0]
    expected = mean_shift(image, min_size=5, color_bandwidth=16 / 255)
    assert mean_shift(image / 255, min_size=5, color_bandwidth=16 / 255).equal(expected)
    assert mean_shift((image.int() * 257).to(torch.uint16), min_size=5, color_bandwidth=16 / 255).equal(expected)
    assert mean_shift(image.half(), min_size=5, color_bandwidth=16, value_range=(0, 1)).equal(expected)
    assert mean_shift(image.float() + 1e7, min_size=5, color_bandwidth=16, value_range=(0, 1)).equal(expected)


@pytest.mark.parametrize("size", [(1, 1), (1, 40), (3, 2), (30, 30)])
def test_a_flat_image_is_one_region(size):
    assert not mean_shift(torch.full(size, 0.3)).any()


def test_a_volume_with_spacing():
    truth = torch.zeros(8, 16, 16, dtype=torch.int64)
    truth[2:6, 4:12, 4:12] = 1
    volume = 0.5 * truth + 0.03 * torch.randn(truth.shape, generator=seeded(0))
    assert same_partition(mean_shift(volume[None, None], spatial_bandwidth=4, spacing=(2.5, 1, 1)), truth)


def test_the_spatial_bandwidth_is_in_the_units_of_spacing():
    image = torch.rand(20, 20, generator=seeded(0))
    in_pixels = mean_shift(image, spatial_bandwidth=3, min_size=1)
    assert mean_shift(image, spatial_bandwidth=6, min_size=1, spacing=(2, 2)).equal(in_pixels)
    assert not mean_shift(image, spatial_bandwidth=6, min_size=1).equal(in_pixels)


def test_a_batch_takes_few_more_operations_than_one_image(device):
    images = scenes(8, 3, 32, 32).to(device)
    one, eight = (count(lambda some=some: mean_shift(some, min_size=5), device) for some in (images[0], images))
    assert eight.operations <= 2 * one.operations


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"color_bandwidth": 0}, "color_bandwidth must be greater than 0"),
        ({"color_bandwidth": 1e-9}, "images must span at most 1,048,576 times color_bandwidth"),
        ({"spatial_bandwidth": 0.1}, "spatial_bandwidth must reach the next pixel"),
        ({"spatial_bandwidth": 500}, "past the limit of 131,072 pixels"),
        ({"connectivity": 6}, "connectivity of images must be one of 4, 8"),
        ({"min_size": -1}, "min_size must be at least 0"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        mean_shift(torch.eye(8), **options)


@pytest.mark.parametrize("shape", [(2, 3, 30, 41), (1, 1, 7, 12, 13)])
def test_steps_between_waits_change_nothing(shape, device, monkeypatch):
    images, mask = scenes(*shape).to(device), masks(shape[0], *shape[2:]).to(device)
    results, waits = [], []
    for steps in (1, 2):
        monkeypatch.setattr(shift, "steps_per_wait", lambda device, steps=steps: steps)
        with Counter() as counter:
            results.append(mean_shift(images, color_bandwidth=0.03, min_size=1, mask=mask))
        waits.append(counter.counts.waits)
    assert results[0].equal(results[1]) and waits[1] < waits[0]
