import math

import pytest
import torch

from gpuseg.regions import distance_transform
from tests.samples import seeded
from tests.support.counters import count


def test_by_hand(device):
    mask = torch.ones(2, 3, dtype=torch.bool, device=device)
    assert distance_transform(mask).eq(math.inf).all()
    assert distance_transform(~mask).eq(0).all()
    mask[0, 0] = False
    assert distance_transform(mask).cpu().equal(torch.tensor([[0, 1, 2], [1, 2**0.5, 5**0.5]]))
    assert distance_transform(mask, spacing=(3, 2))[1, 2] == 5
    assert distance_transform([]) == []


@pytest.mark.parametrize("falses", [1, 3, 12, 100, 5000])
@pytest.mark.parametrize(
    "size", [(1, 1), (1, 700), (700, 1), (150, 256), (257, 255), (300, 7), (9, 20, 31), (3, 140, 130), (130, 4, 5)]
)
def test_equals_scipy(size, falses, device):
    ndimage = pytest.importorskip("scipy.ndimage")
    mask = torch.ones(size, dtype=torch.bool)
    mask.view(-1)[torch.randint(mask.numel(), (falses,), generator=seeded(falses))] = False
    for spacing, tolerance in (None, 0), ((2.5, 0.31, 0.7)[: len(size)], 3e-7):
        expected = torch.from_numpy(ndimage.distance_transform_edt(mask.numpy(), spacing)).float()
        actual = distance_transform(mask[None].to(device), spacing=spacing)[0].cpu()
        torch.testing.assert_close(actual, expected, rtol=tolerance, atol=0)


@pytest.mark.parametrize("size", [(40_000, 2), (2, 40_000)])
def test_axes_too_long_for_int16(size, device):
    y, x = torch.meshgrid(*map(torch.arange, size), indexing="ij")
    actual = distance_transform((y + x > 0).to(device)).cpu()
    torch.testing.assert_close(actual, y.float().hypot(x.float()), rtol=2e-7, atol=0)


def test_a_list_of_volumes_equals_each_alone(device):
    sizes = (4, 9, 130), (6, 12, 120), (5, 11, 7)
    volumes = [(torch.rand(1, *size, generator=seeded(1)) > 0.003).to(device) for size in sizes]
    for together, volume in zip(distance_transform(volumes), volumes, strict=True):
        assert together.equal(distance_transform(volume))


def test_one_huge_object_takes_logarithmic_work(device):
    def operations(width):
        mask = (torch.arange(width, device=device) > 0).expand(2, -1)
        return count(lambda: distance_transform(mask), device).operations

    assert operations(8000) < 1.6 * operations(500)


def test_bad_input():
    with pytest.raises(TypeError, match=r"masks must be bool, got torch\.int64"):
        distance_transform(torch.ones(3, 3, dtype=torch.int64))
    with pytest.raises(ValueError, match="spacing must be 2 numbers"):
        distance_transform(torch.ones(3, 3, dtype=torch.bool), spacing=(1, 1, 1))
