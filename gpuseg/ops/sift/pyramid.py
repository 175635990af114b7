"""Building the levels of a pyramid, and marking the extrema of their differences."""

import torch
from torch import Tensor

from gpuseg.ops.backend import has_kernel
from gpuseg.ops.constants import kept
from gpuseg.ops.image.blur import reflected
from gpuseg.ops.sift.addressing import BORDER, ROUNDING, piece_length

TILE = 16  # samples along a line that one matrix product blurs


def double(pixels: Tensor, extent: Tensor | None = None) -> Tensor:
    """Interpolate (B, C, H, W) pixels to (B, C, 2H, 2W), with pixel i at 2i so that nothing shifts.

    The last row and column of each item's own (B, 2) `extent` are repeated.
    """
    for axis, dim in enumerate((2, 3)):
        size = pixels.shape[dim]
        following = torch.cat([pixels.narrow(dim, 1, size - 1), pixels.narrow(dim, size - 1, 1)], dim)
        if extent is not None:
            is_last = torch.arange(1, size + 1, device=pixels.device) == extent[:, axis, None]  # (B, size)
            following = torch.where(is_last[:, None].unsqueeze(3 - axis), pixels, following)
        pixels = torch.stack([pixels, following.add_(pixels).mul_(0.5)], dim + 1).flatten(dim, dim + 1)
    return pixels


@has_kernel
def blur_level(source: Tensor, taps: tuple[float, ...], extent: Tensor | None, out: Tensor) -> Tensor:
    """Filter (B, h, w) `source` along both axes into `out`. Both may skip memory between items, but nowhere else.

    Each item is reflected about its own (B, 2) `extent`. Products with a band matrix are several times faster than
    the shifted sums of `blur.py`. In float64, neither TF32 nor the library's order of summing shows in the result.
    """
    (batch, height, width), radius = source.shape, len(taps) - 1
    heights, widths = (None, None) if extent is None else extent.unbind(1)
    band, window = _band_matrix(taps, source.device), TILE + 2 * radius
    strip_height = _whole_tiles(piece_length(source.device, 32 * batch * width, height))
    for top in range(0, height if batch else 0, strip_height):
        rows = min(strip_height, height - top)
        strip = reflected(source, 1, top - radius, top + _whole_tiles(rows) + radius, heights)
        strip = reflected(strip, 2, -radius, _whole_tiles(width) + radius, widths).double()
        tiles = strip.unfold(1, window, TILE).mT  # (B, tiles, window, padded width)
        strip = (band.expand(*tiles.shape[:2], -1, -1) @ tiles).flatten(0, 2)
        tiles = strip.unfold(1, window, TILE).transpose(0, 1)  # (tiles, B x rows, window)
        strip = (tiles @ band.T.contiguous().expand(len(tiles), -1, -1)).transpose(0, 1)
        strip = strip.to(torch.float32, memory_format=torch.contiguous_format).view(batch, _whole_tiles(rows), -1)
        out[:, top : top + rows] = strip[:, :rows, :width]
    return out


def _whole_tiles(length: int) -> int:
    return length + -length % TILE


@kept(64)
def _band_matrix(taps: tuple[float, ...], device: torch.device) -> Tensor:
    """Return the (TILE, TILE + 2 radius) matrix whose row i holds the whole filter from column i on."""
    whole = taps[:0:-1] + taps
    rows = [(0,) * row + whole + (0,) * (TILE - 1 - row) for row in range(TILE)]
    return torch.tensor(rows, dtype=torch.float64, device=device) / sum(whole)


def pool_3x3x3(stack: Tensor, *, largest: bool) -> Tensor:
    """Return `max_pool3d(stack, 3, stride=1)` of (B, L, H, W), or the minimum, one axis at a time. NaN spreads."""
    pick = torch.maximum if largest else torch.minimum
    for dim in (1, 2, 3):
        before, middle, after = (stack.narrow(dim, start, stack.shape[dim] - 2) for start in range(3))
        stack = pick(before, middle)
        pick(stack, after, out=stack)
    return stack


@has_kernel
def mark_extrema(levels: Tensor, subtract: bool, threshold: float, marks: Tensor) -> Tensor:
    """Mark the differences of Gaussians that reach ±`threshold`, and that none of their 26 neighbours passes.

    Contiguous (B, L, h, w) `levels` are those differences or, with `subtract`, the Gaussians, whose rounding a
    difference must then reach too. `marks` is (B, inner layers, h, w) and comes in False; the border stays so.
    """
    batch, count, height, width = levels.shape
    if min(height, width) <= 2 * BORDER:
        return marks
    searched = levels[..., BORDER - 1 : 1 - BORDER, BORDER - 1 : 1 - BORDER]
    strip_height = piece_length(levels.device, 16 * batch * count * width, height)
    for top in range(0, height - 2 * BORDER, strip_height):
        strip = searched[:, :, top : top + strip_height + 2]
        stack = strip.diff(dim=1) if subtract else strip
        centre = stack[:, 1:-1, 1:-1, 1:-1]
        least = strip[:, 1:-2, 1:-1, 1:-1].abs().mul_(ROUNDING).clamp_(min=threshold) if subtract else threshold
        below_peak = pool_3x3x3(stack, largest=True).clamp_(min=least).sub_(centre)
        above_pit = pool_3x3x3(stack, largest=False).neg_().clamp_(min=least).add_(centre)
        is_passed = torch.minimum(below_peak, above_pit, out=below_peak).bool()
        marks[:, :, BORDER + top : BORDER + top + centre.shape[2], BORDER:-BORDER] = is_passed.logical_not_()
    return marks
