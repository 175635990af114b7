import math

import pytest
import torch
from skimage import color, segmentation

import gpuseg
from gpuseg import metrics
from gpuseg._core.chunks import Padded, pad_together
from gpuseg.segment import quickshift
from tests.samples import masks, same_partition, scenes, seeded
from tests.support import data as datasets
from tests.support.counters import count


def by_definition(colors, kernel_size, max_dist, mask):
    """Return the roots of (C, *size) colours, from the matrix of all pairs."""
    position, vectors = mask.nonzero().double(), colors[:, mask].T.double()
    squares = torch.cdist(*[torch.cat([vectors, position], 1)] * 2) ** 2
    squares[torch.cdist(position, position, p=math.inf) > math.ceil(3 * kernel_size)] = math.inf
    density = (-squares / (2 * kernel_size**2)).exp().sum(1)
    nearest, parent = squares.masked_fill(density[None] <= density[:, None], math.inf).min(1)
    parent = torch.where(nearest <= max_dist**2, parent, torch.arange(len(parent)))
    for _ in range(10):
        parent = parent[parent]
    return parent


def test_a_row_by_hand():
    """Pixel 1 is the densest. The last, 2 away and 3 different, is √13 from its nearest."""
    image = torch.tensor([[[0, 0, 0, 50, 3]], [[0, 0, 0, 0, 0]]]) / 100
    assert quickshift(image, 1, 2, 3.7)[0].tolist() == [0, 0, 0, 1, 0]
    assert quickshift(image, 1, 2, 3.5)[0].tolist() == [0, 0, 0, 1, 2]
    assert quickshift(image, 1, 2, 1)[0].tolist() == [0, 0, 0, 1, 2]
    assert quickshift(image, 1, 2, 0.9)[0].tolist() == [0, 1, 2, 3, 4]
    assert quickshift(image, 0, 2, 1)[0].tolist() == [0] * 5
    assert quickshift(image[..., :1]).tolist() == [[0]]


@pytest.mark.parametrize("size", [(17, 23), (1, 40), (40, 1), (3, 30), (6, 7, 8)], ids=str)
@pytest.mark.parametrize(("kernel_size", "max_dist"), [(1, 3), (1.4, 1e30), (3, 4.5)])
def test_equals_the_definition(size, kernel_size, max_dist, device):
    image, mask = torch.rand(1, 2, *size, generator=seeded(1)), masks(1, *size)
    image[:, :, ~mask[0]] = math.nan
    labels = quickshift(image.to(device), 0.04, kernel_size, max_dist, mask=mask.to(device)).cpu()
    assert same_partition(labels[mask], by_definition(4 * image[0], kernel_size, max_dist, mask[0]))
    assert (labels[~mask] == -1).all()


@pytest.mark.parametrize("options", [{}, {"ratio": 0.2, "kernel_size": 4, "max_dist": 200}, {"sigma": 1.5}], ids=str)
def test_gives_the_regions_of_scikit_image(options, device):
    image = datasets.read(datasets.bundled_paths()[1])[:, 60:140, 100:200]
    theirs = torch.from_numpy(segmentation.quickshift(image.movedim(0, -1).numpy(), **options))
    assert theirs.max() > 3
    assert metrics.covering(quickshift(image.to(device), **options).cpu(), theirs) > 0.99


def test_grey_is_lightness():
    image = scenes(1, 1, 30, 30)[0]
    lightness = color.rgb2lab(image.expand(3, -1, -1).movedim(0, -1).numpy())[..., :1]
    assert same_partition(quickshift(image, 1, 2), segmentation.quickshift(lightness, 1, 2, convert2lab=False))


def test_the_seed_breaks_a_flat_area_into_regions_like_those_of_scikit_image():
    flat = torch.zeros(3, 90, 90)
    first, second = (quickshift(flat, 1, 1, 3, seed=seed) for seed in (0, 1))
    assert not first.equal(second)
    assert 0.8 < first.max() / segmentation.quickshift(flat.movedim(0, -1).numpy(), 1, 1, 3).max() < 1.25


def test_a_longer_link_only_merges_regions():
    image = scenes(1, 3, 30, 40)[0]
    fine, coarse = (quickshift(image, 0.5, 2, max_dist) for max_dist in (3, 8))
    assert fine.max() > coarse.max()
    assert same_partition(fine, fine * 10_000 + coarse)


@pytest.mark.parametrize("chunk_bytes", [None, 50_000])
def test_padded_images_equal_each_alone(chunk_bytes, device):
    sizes = [(20, 31), (26, 9), (1, 1), (3, 31)]
    images = [(scenes(1, 3, *size, seed=size[0]) // 64 * 64).to(device) for size in sizes]  # with flat areas
    mask = pad_together([torch.ones_like(image[:, 0], dtype=torch.bool) for image in images], (28, 33), False)
    with gpuseg.options(chunk_bytes=chunk_bytes):
        labels = quickshift(Padded(pad_together(images, (28, 33), 0), sizes), 1, 2, 8, 1, mask=mask)
    assert labels.equal(pad_together([quickshift(image, 1, 2, 8, 1) for image in images], (28, 33), -1))


def test_more_small_images_take_no_more_tensor_calls(device):
    def operations(items):
        images = scenes(1, 3, 15, 16).to(device).expand(items, -1, -1, -1)
        quickshift(images)
        return count(lambda: quickshift(images), device).operations

    assert operations(48) == operations(8)


@pytest.mark.parametrize(
    "option", [{"ratio": -1}, {"kernel_size": 0.5}, {"max_dist": math.nan}, {"sigma": -1}, {"seed": -1}], ids=str
)
def test_bad_parameters_are_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        quickshift(torch.zeros(8, 8), **option)
