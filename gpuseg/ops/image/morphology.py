"""Sums and morphology over square windows of (..., H, W) masks. They are integer operations, alike on every device."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad

from gpuseg.ops.constants import kept


def _small_window_sums(maps: Tensor, radius: int, axes: int = 2) -> Tensor:
    """Sum each window over the last `axes` axes, in the maps' own dtype. The frame cuts windows short."""
    for axis in range(-axes, 0):
        source, maps, length = maps, maps.clone(), maps.shape[axis]
        for shift in range(1, min(radius, length - 1) + 1):
            maps.narrow(axis, shift, length - shift).add_(source.narrow(axis, 0, length - shift))
            maps.narrow(axis, 0, length - shift).add_(source.narrow(axis, shift, length - shift))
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


@kept(8)
def _half_windows(size: torch.Size, radius: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    return _small_window_sums(torch.ones(size, dtype=dtype, device=device), radius) // 2


def majority(masks: Tensor, radius: int) -> Tensor:
    """Return where more than half of the window is set: the median filter of bool masks."""
    counts = masks.view(torch.uint8) if (2 * radius + 1) ** 2 < 256 else masks.int()
    half = _half_windows(masks.shape[-2:], radius, counts.dtype, masks.device)
    return _small_window_sums(counts, radius).gt_(half).to(torch.uint8).view(torch.bool)


def dilated(masks: Tensor, radius: int) -> Tensor:
    """Grow (B, *size) bool masks by a square, or in a volume by a cube."""
    return _small_window_sums(masks, radius, masks.ndim - 1)  # a sum of bools is their "or"


def _over_whole_windows(masks: Tensor, side: int, combine: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Return the AND or OR of each window that fits. Windows may overlap, so their side doubles at each step."""
    for axis in (-2, -1):
        covered = 1
        while covered < side:
            shift = min(covered, side - covered)
            length = masks.shape[axis] - shift
            masks = combine(masks.narrow(axis, 0, length), masks.narrow(axis, shift, length))
            covered += shift
    return masks


def closed(masks: Tensor, radius: int) -> Tensor:
    """Bridge gaps of up to 2 * `radius` pixels, but not those between an object and the frame."""
    grown = _over_whole_windows(pad(masks.view(torch.uint8), (2 * radius,) * 4), 2 * radius + 1, torch.bitwise_or)
    return _over_whole_windows(grown, 2 * radius + 1, torch.bitwise_and).view(torch.bool)


def positions(mask: Tensor) -> Tensor:
    """Return the indices at which a flat, mostly empty mask is set. Empty stretches are skipped eight at a time."""
    words = pad(mask, (0, -len(mask) % 8)).view(torch.int64)
    used = words.nonzero()[:, 0]
    word, byte = words.index_select(0, used).view(torch.bool).view(-1, 8).nonzero().unbind(1)
    return used.index_select(0, word).mul_(8).add_(byte)
