import pytest
import torch

from gpuseg import cluster, features, segment
from tests.samples import masks, same_partition, scenes, seeded

both_methods = pytest.mark.parametrize("method", [segment.kmeans, segment.gaussian_mixture])


def stripes():
    """Four noisy stripes in three colours, the outer two alike."""
    colour = torch.tensor([0, 1, 2, 0]).repeat_interleave(6).expand(20, 24)
    return torch.eye(3)[colour].movedim(2, 0) + 0.03 * torch.randn(3, 20, 24, generator=seeded(0)), colour


@both_methods
def test_clusters_are_colours_and_connected_ones_are_stripes(method, device):
    image, colour = stripes()
    assert method(image.to(device), 3).cpu().equal(colour)
    assert method(image.to(device), 3, connected=True).cpu().equal((torch.arange(24) // 6).expand(20, 24))


@pytest.mark.parametrize("name", ["kmeans", "gaussian_mixture"])
def test_is_the_clustering_of_the_pixels_inside_the_mask(name):
    image, mask = scenes(1, 3, 20, 24)[0] / 255, masks(20, 24)
    labels = getattr(segment, name)(image.masked_fill(~mask, torch.nan), 4, seed=3, mask=mask)
    assert same_partition(labels[mask], getattr(cluster, name)(image[:, mask].T, 4, seed=3).labels)
    assert (labels[~mask] == -1).all()
    assert list(dict.fromkeys(labels[mask].tolist())) == [0, 1, 2, 3]


@both_methods
@pytest.mark.parametrize("shape", [(1, 1), (3, 9, 9), (1, 1, 3, 2, 2)])
def test_a_flat_image_is_one_region(method, shape):
    assert method(torch.full(shape, 0.5), 4).unique().tolist() == [0]


@both_methods
def test_a_mask_that_keeps_nothing(method):
    assert method(torch.ones(3, 6, 6), 2, mask=torch.zeros(6, 6, dtype=torch.bool)).unique().tolist() == [-1]


def test_position_features_tell_equal_colours_apart():
    stack = features.stack(stripes()[0].clamp(0, 1), ("rgb", "xy"))
    assert segment.kmeans(stack, 4, n_init=4).equal((torch.arange(24) // 6).expand(20, 24))


def test_cosine_ignores_brightness():
    image, colour = stripes()
    shaded = image * torch.logspace(-2, 0, 20)[:, None]
    assert segment.kmeans(shaded, 3, metric="cosine").equal(colour)


@both_methods
def test_a_scan_that_uses_little_of_its_16_bits(method, device):
    truth = (torch.arange(40) // 10).expand(40, 40)
    scan = (1000 + 30 * truth + 2 * torch.randn(40, 40, generator=seeded(0))).int()
    scan[0, 0], mask = 65535, torch.arange(1600).view(40, 40) > 0
    labels = method(scan.to(torch.uint16).to(device), 4, mask=mask.to(device))
    assert labels.cpu().equal(truth.masked_fill(~mask, -1))
