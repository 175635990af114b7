"""Gaussian blur as shifted sums in a fixed order, so that it gives the same bits on every device."""

import ctypes
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from gpuseg.ops.backend import has_kernel


def _float32(value: float) -> float:
    return ctypes.c_float(value).value


def gaussian_taps(sigma: float) -> tuple[float, ...]:
    """Return the float32 taps at distances 0..int(4σ + 0.5). `blur_axis` sums them to exactly 1."""
    bell = [math.exp(-0.5 * (distance / sigma) ** 2) for distance in range(1, int(4 * sigma + 0.5) + 1)]
    total = 1 + 2 * math.fsum(bell)
    sides = [_float32(height / total) for height in bell]
    covered = 0.0
    for tap in reversed(sides):
        covered = _float32(covered + 2 * tap)
    return _float32(1 - covered), *sides


def gaussian_blur(
    pixels: Tensor, sigmas: Sequence[float], mask: Tensor | None = None, extent: Tensor | None = None
) -> Tensor:
    """Blur (B, C, *size) float32 pixels with one σ for each spatial axis.

    With a (B, *size) `mask`, outside which the pixels are zero, the blur is normalised by the mask's own.
    Each item is reflected about its own (B, len(size)) `extent`, with the edge pixel repeated.
    """
    axes = [(axis, taps) for axis, taps in enumerate(map(gaussian_taps, sigmas)) if len(taps) > 1]
    if not axes:
        return pixels
    if mask is not None:
        pixels = torch.cat([pixels, mask[:, None].float()], dim=1)
    for axis, taps in axes:
        pixels = blur_axis(pixels, 2 + axis, taps, None if extent is None else extent[:, axis].contiguous())
    if mask is None:
        return pixels
    return pixels[:, :-1] / torch.where(mask[:, None], pixels[:, -1:], 1)


@has_kernel
def blur_axis(pixels: Tensor, dim: int, taps: tuple[float, ...], length: Tensor | None) -> Tensor:
    """Filter contiguous (B, C, *size) pixels along `dim`, whose true (B,) `length` may be short of its size.

    Pairs are summed from the outermost inwards and the centre comes last, with no fused multiply-add.
    """
    size, radius = pixels.shape[dim], len(taps) - 1
    padded = reflected(pixels, dim, -radius, size + radius, length)

    def weighted_pair(distance: int, out: Tensor) -> Tensor:
        before, after = (padded.narrow(dim, radius + shift, size) for shift in (-distance, distance))
        return torch.add(before, after, out=out).mul_(taps[distance])

    result, term = weighted_pair(radius, torch.empty_like(pixels)), torch.empty_like(pixels)
    for distance in range(radius - 1, 0, -1):
        result += weighted_pair(distance, term)
    return result.add_(torch.mul(padded.narrow(dim, radius, size), taps[0], out=term))


def reflected(values: Tensor, dim: int, start: int, stop: int, length: Tensor | None) -> Tensor:
    """Return places `start` to `stop` along `dim`, of items mirrored at 0 and at their (B,) `length`: ba|abc|cb."""
    size = values.shape[dim]
    before, after = max(-start, 0), max(stop - size, 0)
    if length is None and max(before, after) <= size:  # one mirror on each side, which needs no gather
        inside = values.narrow(dim, start + before, stop - after - start - before)
        if not before and not after:
            return inside
        head, tail = values.narrow(dim, 0, before), values.narrow(dim, size - after, after)
        return torch.cat([head.flip(dim), inside, tail.flip(dim)], dim)
    period = 2 * size if length is None else 2 * length[:, None]
    phase = torch.arange(start, stop, device=values.device)[None] % period  # (B or 1, stop - start)
    source = torch.minimum(phase, period - 1 - phase)[(..., *[None] * (values.ndim - 2))].movedim(1, dim)
    return values.gather(dim, source.expand(*values.shape[:dim], -1, *values.shape[dim + 1 :]))
