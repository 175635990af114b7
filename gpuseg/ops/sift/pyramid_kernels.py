"""Triton twins of `pyramid.py`."""

import torch
import triton.language as tl
from torch import Tensor

from gpuseg.ops.image.blur_kernels import blur_planes
from gpuseg.ops.launch import kernel, launch_tiles, tile
from gpuseg.ops.sift.addressing_kernels import BORDER, ROUNDING, load_difference


def blur_level(source: Tensor, taps: tuple[float, ...], extent: Tensor | None, out: Tensor) -> Tensor:
    between = torch.empty(source.shape, dtype=torch.float32, device=source.device)
    heights, widths = (None, None) if extent is None else extent.unbind(1)
    return blur_planes(blur_planes(source, 0, taps, heights, between), 1, taps, widths, out)


def mark_extrema(levels: Tensor, subtract: bool, threshold: float, marks: Tensor) -> Tensor:
    batch, layers, height, width = marks.shape
    if min(height, width) > 2 * BORDER.value:
        launch_tiles(_mark_extrema, batch * layers, height, width, levels, marks, layers, threshold, SUBTRACT=subtract)
    return marks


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
    plane, top, left = tile(height, width, ROWS, COLUMNS)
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
