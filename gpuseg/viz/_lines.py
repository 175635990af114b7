"""Draws smooth-edged line segments on a batch of pictures."""

from collections.abc import Sequence

import torch
from torch import Tensor

from gpuseg._core.memory import chunk_length
from gpuseg.ops.constants import table
from gpuseg.ops.reduce.extremes import scatter_max_

BYTES_PER_SAMPLE = 128


def draw_segments(pictures: Tensor, segments: Tensor, shown: Tensor, color: Sequence[int], width: float) -> Tensor:
    """Return (B, 3, H, W) uint8 pictures with those of (B, S, 2, 2) segments that are (B, S) `shown` drawn on them."""
    batch, _, rows, columns = pictures.shape
    cover = _coverage(segments, shown, rows, columns, width).view(batch, 1, rows, columns)
    ink = table(tuple(color), torch.int32, pictures.device)[:, None, None]
    return (ink - pictures).mul_(cover).add_(127).floor_divide_(255).add_(pictures).to(torch.uint8)


def _coverage(segments: Tensor, shown: Tensor, rows: int, columns: int, width: float) -> Tensor:
    """Return how much of each pixel is covered, from 0 to 255, as flat int32.

    A segment takes a step for each pixel along its longer axis, as far as that is in the picture, and at each
    step measures its distance to a few pixels across.
    """
    device, reach = segments.device, width / 2 + 0.5
    cover = torch.zeros(len(segments) * rows * columns, dtype=torch.int32, device=device)
    item, which = (shown & segments.isfinite().flatten(2).all(2)).nonzero().unbind(1)
    ends = segments[item, which].double()  # (S, 2, 2)
    extent = (ends[:, 1] - ends[:, 0]).abs()
    steep = extent[:, 1] > extent[:, 0]
    ends = ends.flip(2).where(steep[:, None, None], ends)  # now (along, across)
    first = (ends[..., 0].amin(1) - reach).ceil_().clamp_(min=0)
    last = (ends[..., 0].amax(1) + reach).floor_().minimum(torch.where(steep, rows, columns) - 1)
    steps = (last - first + 1).clamp_(min=0).long()
    stops, total = steps.cumsum(0), int(steps.sum())

    half = int(1.5 * reach + 1)  # a diagonal is √2 times as wide along an axis
    offsets = torch.arange(-half, half + 1, device=device)
    block = chunk_length(device, BYTES_PER_SAMPLE * len(offsets), total, least=1024)
    for start in range(0, total, block):
        step = torch.arange(start, min(start + block, total), device=device)
        own = torch.searchsorted(stops, step, right=True)
        along = (first[own] + (step - stops[own] + steps[own]))[:, None]
        across, distance = _distances_across(ends[own], along, offsets)
        is_steep = steep[own, None]
        x, y = across.where(is_steep, along), along.where(is_steep, across)
        inside = (x >= 0) & (x < columns) & (y >= 0) & (y < rows)
        pixel = ((item[own, None] * rows + y) * columns + x).where(inside, 0).long()
        amount = (reach - distance).clamp_(0, 1).mul_(255).round_().where(inside, 0).int()
        scatter_max_(cover, pixel.flatten(), amount.flatten())
    return cover


def _distances_across(ends: Tensor, along: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (N, O) pixels across each of (N, 2, 2) segments at (N, 1) steps, and their distances to it."""
    (x, y), (dx, dy) = ends[:, 0].split(1, 1), (ends[:, 1] - ends[:, 0]).split(1, 1)
    across = (y + ((along - x) / dx).nan_to_num_(0).clamp_(0, 1) * dy).round_() + offsets
    nearest = (((along - x) * dx + (across - y) * dy) / (dx * dx + dy * dy)).nan_to_num_(0).clamp_(0, 1)
    return across, torch.hypot(along - x - nearest * dx, across - y - nearest * dy)
