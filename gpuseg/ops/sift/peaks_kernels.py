"""Triton twin of `peaks.py`: a lane walks one sample to its peak."""

import triton
import triton.language as tl
from torch import Tensor

from gpuseg.ops import launch
from gpuseg.ops.launch import kernel, lanes
from gpuseg.ops.sift import peaks
from gpuseg.ops.sift.addressing_kernels import BORDER, LEAST_DIFFERENCE, load_difference, load_layout

MAX_FITS = tl.constexpr(peaks.MAX_FITS)
LARGEST_CORRECTION = tl.constexpr(peaks.LARGEST_CORRECTION)
FARTHEST = tl.constexpr(2.0**30)


def fit_peaks(values: Tensor, subtract: bool, layouts: Tensor, sample: Tensor, layers: int) -> tuple[Tensor, ...]:
    count, block = len(sample), launch.BLOCK_SIZE // 4  # one sample for each thread, which needs many registers
    results = [sample.new_empty(count, 3)]
    results += [values.new_empty(shape) for shape in [(count, 3), (count, 3), (count,), (count,)]]
    if count:
        arguments = count, values, layouts.contiguous(), sample.contiguous(), *results, layers
        _fit_peaks[(-(-count // block),)](*arguments, SUBTRACT=subtract, BLOCK=block, enable_fp_fusion=False)
    return tuple(results)


@triton.jit
def _line(
    place: tl.tensor, level: tl.tensor, centre: tl.tensor, unit: tl.tensor, active: tl.tensor, SUBTRACT: tl.constexpr
) -> tl.tensor:
    """Return the changes from the cube's centre at the layers below, at and above `place`."""
    below = tl.load(place - level, mask=active, other=0)
    middle = tl.load(place, mask=active, other=0)
    above = tl.load(place + level, mask=active, other=0)
    if SUBTRACT:
        below, middle, above = middle - below, above - middle, tl.load(place + 2 * level, mask=active, other=0) - above
    return tl.div_rn(below - centre, unit), tl.div_rn(middle - centre, unit), tl.div_rn(above - centre, unit)


@triton.jit
def _at_scale(line: tl.tensor, s: tl.tensor) -> tl.tensor:
    slope, bend = (line[2] - line[0]) * 0.5, (line[2] + line[0]) - 2 * line[1]
    return line[1] + (slope + 0.5 * bend * s) * s


@triton.jit
def _rounded(offset: tl.tensor) -> tl.tensor:
    """Round to the nearest int64, and to the even one at a tie. NaN gives 0."""
    size = tl.where(offset == offset, tl.minimum(tl.abs(offset), FARTHEST), 0.0)
    whole = size.to(tl.int64)
    rest = size - whole.to(tl.float32)
    whole += ((rest > 0.5) | ((rest == 0.5) & ((whole & 1) == 1))).to(tl.int64)
    return tl.where(offset < 0, -whole, whole)


@kernel
def _fit_peaks(
    count: tl.int64,
    values: tl.tensor,
    layouts: tl.tensor,
    samples: tl.tensor,
    reached: tl.tensor,
    offsets: tl.tensor,
    refitted: tl.tensor,
    heights: tl.tensor,
    roundness: tl.tensor,
    layers: tl.int64,
    SUBTRACT: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    index, active = lanes(count, BLOCK)
    start, row, level, width, height = load_layout(layouts, index, active)
    at_x = tl.load(samples + 3 * index, mask=active, other=0)
    at_y = tl.load(samples + 3 * index + 1, mask=active, other=0)
    at_layer = tl.load(samples + 3 * index + 2, mask=active, other=0)

    # A lane writes its results after each fit, and rests once it stays where it is.
    fits = 0
    while (fits < MAX_FITS) & (tl.max(active.to(tl.int32)) > 0):
        place = values + start + at_layer * level + at_y * row + at_x
        centre = load_difference(place, level, active, SUBTRACT)
        unit = tl.maximum(tl.abs(centre), LEAST_DIFFERENCE)
        north_west = _line(place - row - 1, level, centre, unit, active, SUBTRACT)
        north = _line(place - row, level, centre, unit, active, SUBTRACT)
        north_east = _line(place - row + 1, level, centre, unit, active, SUBTRACT)
        west = _line(place - 1, level, centre, unit, active, SUBTRACT)
        here = _line(place, level, centre, unit, active, SUBTRACT)
        east = _line(place + 1, level, centre, unit, active, SUBTRACT)
        south_west = _line(place + row - 1, level, centre, unit, active, SUBTRACT)
        south = _line(place + row, level, centre, unit, active, SUBTRACT)
        south_east = _line(place + row + 1, level, centre, unit, active, SUBTRACT)

        x, xx = (east[1] - west[1]) * 0.5, east[1] + west[1]  # the centre's own change is 0
        y, yy = (south[1] - north[1]) * 0.5, south[1] + north[1]
        s, ss = (here[2] - here[0]) * 0.5, here[2] + here[0]
        xy = ((south_east[1] + north_west[1]) - (south_west[1] + north_east[1])) * 0.25
        xs = ((east[2] + west[0]) - (west[2] + east[0])) * 0.25
        ys = ((south[2] + north[0]) - (north[2] + south[0])) * 0.25
        co_xx, co_yy, co_ss = yy * ss - ys * ys, xx * ss - xs * xs, xx * yy - xy * xy
        co_xy, co_xs, co_ys = xs * ys - xy * ss, xy * ys - xs * yy, xy * xs - xx * ys
        divisor = (xx * co_xx + xy * co_xy + xs * co_xs) * -1.0
        to_x = tl.div_rn(co_xx * x + co_xy * y + co_xs * s, divisor)
        to_y = tl.div_rn(co_xy * x + co_yy * y + co_ys * s, divisor)
        to_s = tl.div_rn(co_xs * x + co_ys * y + co_ss * s, divisor)
        tl.store(heights + index, centre + (to_x * x + to_y * y + to_s * s) * (0.5 * unit), mask=active)
        tl.store(roundness + index, tl.div_rn(co_ss, (xx + yy) * (xx + yy)), mask=active)

        # x and y again, in the plane at the peak's own scale
        middle, left, right = _at_scale(here, to_s), _at_scale(west, to_s), _at_scale(east, to_s)
        up, down = _at_scale(north, to_s), _at_scale(south, to_s)
        x, xx = (right - left) * 0.5, (right + left) - 2 * middle
        y, yy = (down - up) * 0.5, (down + up) - 2 * middle
        falling = _at_scale(south_east, to_s) + _at_scale(north_west, to_s)
        xy = (falling - (_at_scale(south_west, to_s) + _at_scale(north_east, to_s))) * 0.25
        new_x, new_y = tl.div_rn(xy * y - yy * x, xx * yy - xy * xy), tl.div_rn(xy * x - xx * y, xx * yy - xy * xy)
        is_close = (tl.abs(new_x - to_x) < LARGEST_CORRECTION) & (tl.abs(new_y - to_y) < LARGEST_CORRECTION)

        at, offset = (at_x, at_y, at_layer), (to_x, to_y, to_s)
        again = (tl.where(is_close, new_x, to_x), tl.where(is_close, new_y, to_y), to_s)
        for axis in tl.static_range(3):
            tl.store(reached + 3 * index + axis, at[axis], mask=active)
            tl.store(offsets + 3 * index + axis, offset[axis], mask=active)
            tl.store(refitted + 3 * index + axis, again[axis], mask=active)

        by_x, by_y, by_layer = _rounded(to_x), _rounded(to_y), _rounded(to_s)
        at_x, at_y, at_layer = at_x + by_x, at_y + by_y, at_layer + by_layer
        active &= ((by_x | by_y | by_layer) != 0) & (at_layer >= 1) & (at_layer <= layers)
        active &= (at_x >= BORDER) & (at_x < width - BORDER) & (at_y >= BORDER) & (at_y < height - BORDER)
        fits += 1
