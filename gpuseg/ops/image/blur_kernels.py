"""Triton twin of `blur.py`."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gpuseg.ops.constants import table
from gpuseg.ops.launch import kernel, launch_tiles, tile


def blur_axis(pixels: Tensor, dim: int, taps: tuple[float, ...], length: Tensor | None) -> Tensor:
    axis = int(dim == pixels.ndim - 1)
    first = dim - axis  # the planes' rows; all later axes are their columns
    planes = pixels.contiguous().flatten(first + 1).flatten(0, first - 1)
    return blur_planes(planes, axis, taps, length, torch.empty_like(planes)).view(pixels.shape)


def blur_planes(source: Tensor, axis: int, taps: tuple[float, ...], length: Tensor | None, out: Tensor) -> Tensor:
    """Filter (N, h, w) planes down (0) or across (1) into `out`. Each of the (B,) lengths is that of N / B planes."""
    weights = table((taps[0] / 2, *taps[1:]), torch.float32, source.device)  # the centre pairs with itself
    lengths = (None, 0, 1) if length is None else (length, length.stride(0), len(source) // max(len(length), 1))
    strides = source.stride(0), out.stride(0)
    launch_tiles(_blur_planes, *source.shape, source, out, *strides, weights, len(taps) - 1, *lengths, AXIS=axis)
    return out


@triton.jit
def _reflected(place: tl.tensor, length: tl.tensor) -> tl.tensor:
    phase = tl.maximum(place, -1 - place) % (2 * length)
    return tl.minimum(phase, 2 * length - 1 - phase)


@kernel
def _blur_planes(
    height: tl.int64,
    width: tl.int64,
    source: tl.tensor,
    result: tl.tensor,
    source_stride: tl.int64,
    result_stride: tl.int64,
    taps: tl.tensor,
    radius: tl.int64,
    lengths: tl.tensor,
    lengths_stride: tl.int64,
    planes_per_item: tl.int64,
    AXIS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    plane, top, left = tile(height, width, ROWS, COLUMNS)
    y, x = top + tl.arange(0, ROWS)[:, None], left + tl.arange(0, COLUMNS)[None, :]
    active = (y < height) & (x < width)
    within = y.to(tl.int64) * width + x
    centre = source + plane * source_stride + within
    if AXIS == 0:
        place, first, last, size, stride = y, top, top + ROWS - 1, height, width
    else:
        place, first, last, size, stride = x, left, left + COLUMNS - 1, width, 1
    if lengths is not None:
        size = tl.load(lengths + plane // planes_per_item * lengths_stride)
    length, distance = size.to(tl.int32), radius.to(tl.int32)  # remainders are far cheaper in 32 bits

    total = tl.full((ROWS, COLUMNS), 0, tl.float32)
    if (first >= distance) & (last + distance < length):  # most tiles need no mirror
        while distance >= 0:
            before = tl.load(centre - distance * stride, mask=active, other=0)
            after = tl.load(centre + distance * stride, mask=active, other=0)
            total += (before + after) * tl.load(taps + distance)
            distance -= 1
    else:
        while distance >= 0:
            before = tl.load(centre + (_reflected(place - distance, length) - place) * stride, mask=active, other=0)
            after = tl.load(centre + (_reflected(place + distance, length) - place) * stride, mask=active, other=0)
            total += (before + after) * tl.load(taps + distance)
            distance -= 1
    tl.store(result + plane * result_stride + within, total, mask=active)
