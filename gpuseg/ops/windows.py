"""Sums and morphology over square windows of (..., H, W) maps. They are integer operations, alike on every device."""

from collections.abc import Callable

import torch
from torch import Tensor


def _over_windows(maps: Tensor, radius: int, combine_: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Combine the values of each window, which the frame cuts short, one axis after the other."""
    for axis in (-2, -1):
        source, maps, length = maps, maps.clone(), maps.shape[axis]
        for shift in range(1, min(radius, length - 1) + 1):
            combine_(maps.narrow(axis, shift, length - shift), source.narrow(axis, 0, length - shift))
            combine_(maps.narrow(axis, 0, length - shift), source.narrow(axis, shift, length - shift))
    return maps


def window_sums(maps: Tensor, radius: int) -> Tensor:
    """Return the sum of each window of integer maps, in their dtype."""
    return _over_windows(maps, radius, Tensor.add_)


def majority(masks: Tensor, radius: int) -> Tensor:
    """Return where more than half of the window is set: the median filter of bool masks."""
    dtype = torch.uint8 if (2 * radius + 1) ** 2 < 256 else torch.int32
    sizes = window_sums(torch.ones(masks.shape[-2:], dtype=dtype, device=masks.device), radius)
    return window_sums(masks.to(dtype), radius) > sizes // 2


def dilated(masks: Tensor, radius: int) -> Tensor:
    """Return where any of the window is set."""
    return _over_windows(masks.view(torch.uint8), radius, Tensor.bitwise_or_).view(torch.bool)


def closed(masks: Tensor, radius: int) -> Tensor:
    """Bridge gaps of up to 2 * `radius` pixels, but not those between an object and the frame."""
    height, width = masks.shape[-2:]
    grown = dilated(torch.nn.functional.pad(masks, (radius,) * 4), radius)
    return ~dilated(~grown, radius)[..., radius : radius + height, radius : radius + width]
