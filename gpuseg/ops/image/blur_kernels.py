"""Triton twin of `blur.py`."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from gpuseg.ops.constants import table
from gpuseg.ops.launch import gather, kernel, lanes, launch


def blur_axis(pixels: Tensor, dim: int, taps: tuple[float, ...], length: Tensor | None) -> Tensor:
    pixels = pixels.contiguous()
    result = torch.empty_like(pixels)
    shape = pixels.shape[dim], math.prod(pixels.shape[dim + 1 :]), math.prod(pixels.shape[1:])
    weights = table(taps, torch.float32, pixels.device)
    launch(_blur_axis, pixels.numel(), pixels, weights, length, result, *shape, RADIUS=len(taps) - 1)
    return result


@triton.jit
def _reflected(place: tl.tensor, length: tl.tensor) -> tl.tensor:
    phase = tl.where(place < 0, -1 - place, place) % (2 * length)
    return tl.minimum(phase, 2 * length - 1 - phase).to(tl.int64)


@kernel
def _blur_axis(
    count: tl.int64,
    pixels: tl.tensor,
    taps: tl.tensor,
    lengths: tl.tensor,
    result: tl.tensor,
    size: tl.int64,
    stride: tl.int64,
    item_stride: tl.int64,
    RADIUS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    index, active = lanes(count, BLOCK)
    place = index // stride % size
    line = pixels + (index - place * stride)
    place = place.to(tl.int32)  # remainders are far cheaper in 32 bits
    if lengths is None:
        length = tl.zeros_like(place) + size.to(tl.int32)
    else:
        length = tl.load(lengths + index // item_stride, mask=active, other=1).to(tl.int32)
    total = tl.full((BLOCK,), 0, tl.float32)
    for done in range(RADIUS):
        distance = RADIUS - done
        before = tl.load(line + _reflected(place - distance, length) * stride, mask=active, other=0)
        after = tl.load(line + _reflected(place + distance, length) * stride, mask=active, other=0)
        total += (before + after) * tl.load(taps + distance)
    tl.store(result + index, total + gather(pixels, index, active) * tl.load(taps), mask=active)
