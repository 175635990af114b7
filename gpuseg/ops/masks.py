"""Sums and morphology over square windows of (..., H, W) masks. They are integer operations, alike on every device."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad


def _over_windows(maps: Tensor, radius: int, combine_: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Combine the values of each window, which the frame cuts short, one axis after the other."""
    for axis in (-2, -1):
        source, maps, length = maps, maps.clone(), maps.shape[axis]
        for shift in range(1, min(radius, length - 1) + 1):
            combine_(maps.narrow(axis, shift, length - shift), source.narrow(axis, 0, length - shift))
            combine_(maps.narrow(axis, 0, length - shift), source.narrow(axis, shift, length - shift))
    return maps


def window_sums(maps: Tensor, radii: tuple[int, ...]) -> list[Tensor]:
    """Return the sum of each window of int32 maps, for each radius, at a cost that does not depend on it."""
    (height, width), margin = maps.shape[-2:], max(radii)
    totals = pad(maps, (margin + 1, margin) * 2).cumsum_(-1).cumsum_(-2)
    sums = []
    for radius in radii:
        before, last = margin - radius, margin + radius + 1
        rows = totals.narrow(-2, last, height) - totals.narrow(-2, before, height)
        sums.append(rows.narrow(-1, last, width) - rows.narrow(-1, before, width))
    return sums


def majority(masks: Tensor, radius: int) -> Tensor:
    """Return where more than half of the window is set: the median filter of bool masks."""
    dtype = torch.uint8 if (2 * radius + 1) ** 2 < 256 else torch.int32
    sizes = _over_windows(torch.ones(masks.shape[-2:], dtype=dtype, device=masks.device), radius, Tensor.add_)
    return _over_windows(masks.to(dtype), radius, Tensor.add_) > sizes // 2


def dilated(masks: Tensor, radius: int) -> Tensor:
    """Return where any of the window is set."""
    return _over_windows(masks.view(torch.uint8), radius, Tensor.bitwise_or_).view(torch.bool)


def closed(masks: Tensor, radius: int) -> Tensor:
    """Bridge gaps of up to 2 * `radius` pixels, but not those between an object and the frame."""
    height, width = masks.shape[-2:]
    grown = dilated(pad(masks, (radius,) * 4), radius)
    return ~dilated(~grown, radius)[..., radius : radius + height, radius : radius + width]


def positions(mask: Tensor) -> Tensor:
    """Return the indices at which a flat, mostly empty mask is set. Empty stretches are skipped eight at a time."""
    words = pad(mask, (0, -len(mask) % 8)).view(torch.int64)
    used = words.nonzero()[:, 0]
    word, byte = words.index_select(0, used).view(torch.bool).view(-1, 8).nonzero().unbind(1)
    return used.index_select(0, word).mul_(8).add_(byte)
