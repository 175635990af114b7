from functools import partial

import torch

from gpuseg import regions, segment
from gpuseg.ops.image import color
from gpuseg.ops.reduce import pixel_sums
from tests.samples import masks, scenes, seeded


def within_rounding(actual, expected, values, slot, count):
    """Each sum is held to its own terms' magnitudes, whatever other slots hold."""
    finite = expected.isfinite()
    assert actual.dtype == expected.dtype
    assert actual.isfinite().equal(finite)
    assert ((actual - expected).abs() <= 1e-14 * pixel_sums.sum_in_float64(values.abs(), slot, count))[finite].all()


TOLERANCES = {pixel_sums.sum_floats: within_rounding}


def wild_sums(device):
    """Runs that cross programs, and slots from subnormal to near overflow. The rule above checks the values."""
    slot = (torch.arange(2 * 701).view(2, -1) // 37 % 9).clamp(max=7)
    values = torch.randn(2, 5, 701, generator=seeded(0)) * 10.0 ** (11 * slot[:, None].double() - 41).float()
    values[:, 1] *= torch.rand(2, 701, generator=seeded(1)) ** 30
    values[0, 0, 40], values[1, 4, 700] = torch.nan, torch.inf
    values, slot = values.to(device), slot.to(device)
    return lambda: pixel_sums.sum_floats(values, slot, 9).isfinite()


def pooled_and_painted(values, labels):
    """Whole numbers, whose sums are exact on either path."""
    table = regions.pool(values, labels).requires_grad_()
    return table.detach(), torch.autograd.grad(regions.paint(table, labels), table, values)[0]


def calls(device):
    photo, volume = scenes(2, 3, 21, 27).to(device), scenes(1, 1, 4, 7, 9).to(device)
    mask, labels = masks(2, 21, 27).to(device), (scenes(2, 1, 21, 27)[:, 0].long() // 40 - 1).to(device)
    raw = (torch.rand(1, 3, 13, 41, generator=seeded(2)) * 1.4 - 0.2).to(device)
    return [
        partial(color.srgb_to_lab, raw),
        partial(segment.slic, photo, 5, max_iter=3, mask=mask),
        partial(segment.slic, volume, 7, max_iter=1),
        partial(segment.superpixels, photo[..., :8, :11], 19, mask=mask[..., :8, :11]),
        partial(pooled_and_painted, photo.float().repeat(1, 2, 1, 1), labels),
        partial(regions.pool, photo[0].float(), torch.arange(21 * 27, device=device).view(21, 27) // 2),
        wild_sums(device),
    ]
