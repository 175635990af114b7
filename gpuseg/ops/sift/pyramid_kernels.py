"""Triton twins of `pyramid.py`. A program takes a tile of one plane, so that no lane divides to find its place."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from gpuseg.ops import launch
from gpuseg.ops.constants import table
from gpuseg.ops.launch import kernel
from gpuseg.ops.sift.addressing_kernels import BORDER, ROUNDING, load_difference


def blur_level(source: Tensor, taps: tuple[float, ...], extent: Tensor | None, out: Tensor) -> Tensor:
    between = torch.empty(source.shape, dtype=torch.float32, device=source.device)
    weights = table((taps[0] / 2, *taps[1:]), torch.float32, source.device)  # the centre pairs with itself
    extent = None if extent is None else extent.contiguous()
    for axis, (before, after) in enumerate([(source, between), (between, out)]):
        strides = before.stride(0), after.stride(0)
        _launch_tiles(_blur_along, *source.shape, before, after, *strides, weights, len(taps) - 1, extent, AXIS=axis)
    return out


def mark_extrema(levels: Tensor, subtract: bool, threshold: float, marks: Tensor) -> Tensor:
    batch, layers, height, width = marks.shape
    if min(height, width) > 2 * BORDER.value:
        _launch_tiles(_mark_extrema, batch * layers, height, width, levels, marks, layers, threshold, SUBTRACT=subtract)
    return marks


def _launch_tiles(program: Any, planes: int, height: int, width: int, *arguments: Any, **constants: Any) -> None:
    """Run a kernel over planes; it takes `height` and `width` first, and `ROWS` and `COLUMNS` last."""
    rows, columns = 16, 64
    while rows * columns < 2 * launch.BLOCK_SIZE and 4 * rows <= height:  # only where blocks are made larger
        rows, columns = 2 * rows, 2 * columns
    if tiles := planes * -(-height // rows) * -(-width // columns):
        constants |= {"ROWS": rows, "COLUMNS": columns}
        program[(tiles,)](height, width, *arguments, **constants, num_warps=8, enable_fp_fusion=False)


@triton.jit
def _tile(height: tl.tensor, width: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> tl.tensor:
    """Return this program's int64 plane, and its tile's first row and column, which fit in 32 bits."""
    down, across = ((height + ROWS - 1) // ROWS).to(tl.int32), ((width + COLUMNS - 1) // COLUMNS).to(tl.int32)
    strip = tl.program_id(0) // across
    return (strip // down).to(tl.int64), strip % down * ROWS, tl.program_id(0) % across * COLUMNS


@kernel
def _blur_along(
    height: tl.int64,
    width: tl.int64,
    source: tl.tensor,
    result: tl.tensor,
    source_stride: tl.int64,
    result_stride: tl.int64,
    taps: tl.tensor,
    radius: tl.int64,
    extent: tl.tensor,
    AXIS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    item, top, left = _tile(height, width, ROWS, COLUMNS)
    y, x = top + tl.arange(0, ROWS)[:, None], left + tl.arange(0, COLUMNS)[None, :]
    active = (y < height) & (x < width)
    within = y.to(tl.int64) * width + x
    centre = source + item * source_stride + within
    if AXIS == 0:
        place, first, last, size, stride = y, top, top + ROWS - 1, height, width
    else:
        place, first, last, size, stride = x, left, left + COLUMNS - 1, width, 1
    if extent is not None:
        size = tl.load(extent + 2 * item + AXIS)
    period, distance = 2 * size.to(tl.int32), radius.to(tl.int32)

    total = tl.full((ROWS, COLUMNS), 0, tl.float32)
    if (first >= distance) & (last + distance < size):  # most tiles need no mirror
        while distance >= 0:
            before = tl.load(centre - distance * stride, mask=active, other=0)
            after = tl.load(centre + distance * stride, mask=active, other=0)
            total += (before + after) * tl.load(taps + distance)
            distance -= 1
    else:
        while distance >= 0:
            back, on = tl.maximum(place - distance, distance - place - 1) % period, (place + distance) % period
            before = tl.load(centre + (tl.minimum(back, period - 1 - back) - place) * stride, mask=active, other=0)
            after = tl.load(centre + (tl.minimum(on, period - 1 - on) - place) * stride, mask=active, other=0)
            total += (before + after) * tl.load(taps + distance)
            distance -= 1
    tl.store(result + item * result_stride + within, total, mask=active)


@kernel
def _mark_extrema(
    height: tl.int64,
    width: tl.int64,
    levels: tl.tensor,
    marks: tl.tensor,
    layers: tl.int64,
    threshold: tl.float32,
    SUBTRACT: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    plane, top, left = _tile(height, width, ROWS, COLUMNS)
    y, x = top + tl.arange(0, ROWS)[:, None], left + tl.arange(0, COLUMNS)[None, :]
    active = (y >= BORDER) & (y < height - BORDER) & (x >= BORDER) & (x < width - BORDER)
    within, area = y.to(tl.int64) * width + x, height * width
    level = plane + plane // layers * (3 if SUBTRACT else 2) + 1
    place = levels + level * area + within

    centre = load_difference(place, area, active, SUBTRACT)
    is_marked = active & (tl.abs(centre) >= threshold)
    if SUBTRACT:
        is_marked &= tl.abs(centre) >= tl.abs(tl.load(place, mask=active, other=0)) * ROUNDING
    sign = tl.where(centre < 0, -1.0, 1.0)

    # Most lanes drop out at the first neighbours, and load no more. NaN fails every comparison.
    for neighbor in range(9):
        column = place + ((neighbor // 3 - 1) * width + (neighbor % 3 - 1) - area)
        if SUBTRACT:
            finer = tl.load(column, mask=is_marked, other=0)
        for layer in tl.static_range(3):
            if SUBTRACT:
                coarser = tl.load(column + (layer + 1) * area, mask=is_marked, other=0)
                other, finer = coarser - finer, coarser
            else:
                other = tl.load(column + layer * area, mask=is_marked, other=0)
            is_marked &= sign * other <= tl.abs(centre)
    tl.store(marks + plane * area + within, is_marked, mask=active)
