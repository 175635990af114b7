import pytest
import torch
from skimage.segmentation import find_boundaries

from gpuseg import regions
from gpuseg.ops.reduce.numbering import renumber


def random_labels(*shape, low=0, high=3, seed=0):
    return torch.randint(low, high, shape, generator=torch.Generator().manual_seed(seed))


def test_by_hand(device):
    labels = torch.tensor([[0, 0, 0], [0, 0, 0], [0, 0, 9]], device=device)
    assert regions.boundaries(labels).int().tolist() == [[0, 0, 0], [0, 0, 1], [0, 1, 1]]
    assert regions.boundaries(labels, thin=True).int().tolist() == [[0, 0, 0], [0, 0, 1], [0, 1, 0]]


@pytest.mark.parametrize("size", [(1, 1), (1, 9), (9, 1), (13, 17), (1, 5, 6), (5, 6, 7)])
def test_equals_scikit_image(size, device):
    labels = random_labels(3, *size, high=9) // 8
    for ours, one in zip(regions.boundaries(labels.to(device)), labels, strict=True):
        assert ours.dtype == torch.bool
        assert ours.tolist() == find_boundaries(one.numpy(), connectivity=1, mode="thick").tolist()


def test_masked_pixels_are_like_the_outside():
    labels = random_labels(6, 7)
    framed = torch.nn.functional.pad(labels, (2, 1, 1, 3), value=-1)
    assert regions.boundaries(framed).equal(torch.nn.functional.pad(regions.boundaries(labels), (2, 1, 1, 3)))


def test_padding_of_a_list_makes_no_boundary():
    maps = [torch.zeros(3, 9, dtype=torch.int64), random_labels(8, 4), torch.ones(1, 1, dtype=torch.uint8)]
    marked = regions.boundaries(maps)
    assert not marked[0].any()
    assert all(ours.equal(regions.boundaries(one)) for ours, one in zip(marked, maps, strict=True))


def test_labels_may_be_numbered_in_any_way():
    labels = random_labels(9, 8)
    assert regions.boundaries(torch.tensor([2**62, 2**62 + 1, -7])[labels]).equal(regions.boundaries(labels))


def test_empty_batch():
    assert regions.boundaries(random_labels(0, 4, 5)).shape == (0, 4, 5)


def test_floats_are_refused():
    with pytest.raises(TypeError, match="labels must hold integers"):
        regions.boundaries(torch.zeros(3, 3))


@pytest.mark.parametrize("seed", range(5))
def test_renumber_equals_a_raster_scan(seed, device):
    labels = random_labels(3, 2, 4, 5, low=-4, high=12, seed=seed)
    for ours, one in zip(renumber(labels.to(device)), labels, strict=True):
        numbers = {-1: -1}
        expected = [numbers.setdefault(label, len(numbers) - 1) for label in one.flatten().tolist()]
        assert ours.flatten().tolist() == expected
