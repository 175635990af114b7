"""Window sums, shifts and warps of (B, C, H, W) float32 values: the steps of optical flow.

Each is elementwise and in a fixed order, and treats the edge of a mask as the edge of the image. So an item
padded into a chunk gets the bits that it gets alone, which `grid_sample` and pooling would not give.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from gpuseg._core.neighbours import axis_offsets, neighbour_slices

BORDER = 3  # of what `warp` reads: one pixel that extends the image, and two that are unknown


def window_sum(values: Tensor, gaps: Sequence[int]) -> Tensor:
    """Sum over a square window of 1 + sum(gaps) pixels, an odd number, with zeros beyond the image.

    Each gap adds pairs that far apart: (1, 1) gives the taps [1, 2, 1], and (1, 1, 2) gives [1, 2, 2, 2, 1].
    """
    values = pad(values, [sum(gaps) // 2] * 4)
    for gap in gaps:
        values = values[..., gap:, :] + values[..., :-gap, :]
    for gap in gaps:
        values = values[..., gap:] + values[..., :-gap]
    return values


def halve(values: Tensor) -> Tensor:
    """Sum around each block of 2x2 pixels with the taps [1, 3, 3, 1], and zeros beyond the image."""
    values = pad(values, [1, 1 + values.shape[3] % 2, 1, 1 + values.shape[2] % 2])
    for _ in range(2):
        inner = values[..., 1:-2:2, :] + values[..., 2:-1:2, :]
        values = inner.mul_(3).add_(values[..., :-3:2, :]).add_(values[..., 3::2, :]).mT
    return values.contiguous()


def neighbours(values: Tensor, offset: tuple[int, ...], mask: Tensor | None) -> tuple[Tensor, Tensor]:
    """Return v[p - offset] and v[p + offset]; v[p] where that neighbour is outside the image or the mask."""
    here, there = neighbour_slices(offset)
    before, after = values.clone(), values.clone()
    for out, source in (before[there], here), (after[here], there):
        if mask is None:
            out.copy_(values[source])
        else:
            torch.where(mask[source][:, None], values[source], out, out=out)
    return before, after


def bordered(pixels: Tensor, inside: Tensor) -> Tensor:
    """Prepare (B, 1, H, W) pixels for `warp`: extend them one pixel past where `inside` is 1, and then by NaN."""
    pixels, inside = pad(pixels * inside, [BORDER] * 4), pad(inside, [BORDER] * 4)
    return torch.where(inside > 0, pixels, window_sum(pixels, (1, 1)).div_(window_sum(inside, (1, 1))))


def warp(source: Tensor, flow: Tensor) -> Tensor:
    """Sample a `bordered` image bilinearly at each pixel plus its (B, 2, H, W) flow. NaN marks what is unknown."""
    batch, _, height, width = flow.shape
    stride, whole = source.shape[3], flow.floor()
    right, down = (flow - whole).split(1, dim=1)
    x, y = whole.int().split(1, dim=1)
    x = x + torch.arange(BORDER, BORDER + width, dtype=torch.int32, device=flow.device)
    y = y + torch.arange(BORDER, BORDER + height, dtype=torch.int32, device=flow.device)[:, None]
    index = y.clamp_(0, source.shape[2] - 2).mul_(stride).add_(x.clamp_(0, stride - 2)).flatten(1).long()
    flat = source.flatten(1)
    a, b, c, d = (
        flat[:, corner:].gather(1, index).view(batch, 1, height, width) for corner in (0, 1, stride, stride + 1)
    )
    upper, lower = b.sub_(a).mul_(right).add_(a), d.sub_(c).mul_(right).add_(c)
    return lower.sub_(upper).mul_(down).add_(upper)


def whole_shifts(source: Tensor, radius: int) -> Tensor:
    """Return what `warp` gives for each flow of whole pixels up to `radius`, (B, (2 radius + 1)², H, W), x fastest."""
    height, width = (length - 2 * BORDER for length in source.shape[2:])
    source = pad(source[:, 0], [radius - BORDER] * 4, value=torch.nan)
    return source.unfold(1, height, 1).unfold(2, width, 1).flatten(1, 2)


def median_filter(values: Tensor, gaps: Sequence[int], mask: Tensor | None) -> Tensor:
    """Take the median of each pixel and its two `neighbours`, down and then across, at each gap in turn."""
    for gap in gaps:
        for offset in axis_offsets(2, gap):
            before, after = neighbours(values, offset, mask)
            values = values.clamp(torch.minimum(before, after), torch.maximum(before, after))
    return values
