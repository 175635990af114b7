"""Triton twins of `slots.py`. A run of one slot costs two atomics, which are on integers, so their order is free.

Floats are added as whole numbers of 62 bits, in a unit that each slot and channel takes from its own largest value.
That is finer than float64, and no value reaches into another region's sum.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from gpuseg.ops.launch import gather, kernel, lanes, launch
from gpuseg.ops.reduce.pixel_sums import sum_in_float64

FEWEST_PIXELS = 8  # for each slot: with fewer, the tables of whole numbers cost about what sorting does
GROUP = 4  # channels for each lane, which then share one reading of the slots
LOW_BITS = tl.constexpr(28)  # are added apart, so that the other 34 leave room for the sum of 2²⁸ pixels
LOW_RANGE = tl.constexpr(2**LOW_BITS.value)
SHIFT = tl.constexpr(38)  # from a mantissa of 24 bits to 62
NOT_FINITE = tl.constexpr(256)  # above every exponent


def _launch_by_groups(program: Any, values: Tensor, slots: Tensor, count: int, *tables: Tensor) -> None:
    batch, channels, plane = values.shape
    group = min(channels, GROUP)
    launch(program, batch * -(-channels // group) * plane, values, slots, channels, plane, count, *tables, GROUP=group)


@triton.jit
def _find_runs(
    count: tl.tensor,
    slots: tl.tensor,
    channels: tl.tensor,
    plane: tl.tensor,
    room: tl.tensor,
    GROUP: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """Return each lane's first value and first total, its number of channels, and whether it starts or ends a run."""
    index, active = lanes(count, BLOCK)
    groups, row, lane = (channels + GROUP - 1) // GROUP, index // plane, tl.arange(0, BLOCK)
    item = row // groups
    pixel, channel = index - row * plane, (row - item * groups) * GROUP
    at = item * plane + pixel
    has_before, has_after = active & (lane > 0) & (pixel > 0), active & (lane < BLOCK - 1) & (pixel < plane - 1)
    slot = gather(slots, at, active)
    starts = ~has_before | (gather(slots, at - 1, has_before) != slot)
    ends = ~has_after | (gather(slots, at + 1, has_after) != slot)
    first, remaining = item * channels + channel, tl.where(active, channels - channel, 0).to(tl.int32)
    return first * plane + pixel, first * room + slot, remaining, starts, ends


@triton.jit
def _add_runs(totals: tl.tensor, value: tl.tensor, starts: tl.tensor, ends: tl.tensor, wanted: tl.tensor) -> None:
    """A run's sum is the running total at its end less that before its start, even where those overflow."""
    running = tl.cumsum(value, 0)
    change = (tl.where(ends, running, 0) - tl.where(starts, running - value, 0)).to(tl.int64)
    tl.atomic_add(totals, change, mask=wanted & (change != 0), sem="relaxed")


def count_pixels(slots: Tensor, count: int) -> Tensor:
    totals = slots.new_zeros(len(slots), count, dtype=torch.int64)
    launch(_count_pixels, slots.numel(), slots.contiguous(), slots.shape[1], count, totals)
    return totals


@kernel
def _count_pixels(
    count: tl.int64, slots: tl.tensor, plane: tl.int64, room: tl.int64, totals: tl.tensor, BLOCK: tl.constexpr
) -> None:
    _, total, remaining, starts, ends = _find_runs(count, slots, 1, plane, room, 1, BLOCK)
    _add_runs(totals + total, remaining, starts, ends, remaining > 0)


def sum_integers(values: Tensor, slots: Tensor, count: int) -> Tensor:
    totals = values.new_zeros(*values.shape[:2], count, dtype=torch.int64)
    _launch_by_groups(_sum_integers, values.contiguous(), slots.contiguous(), count, totals)
    return totals


@kernel
def _sum_integers(
    count: tl.int64,
    values: tl.tensor,
    slots: tl.tensor,
    channels: tl.int64,
    plane: tl.int64,
    room: tl.int64,
    totals: tl.tensor,
    GROUP: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    source, total, remaining, starts, ends = _find_runs(count, slots, channels, plane, room, GROUP, BLOCK)
    for channel in range(GROUP):
        wanted = channel < remaining
        _add_runs(totals + total, gather(values, source, wanted).to(tl.int64), starts, ends, wanted)
        source += plane
        total += room


def sum_floats(values: Tensor, slots: Tensor, count: int) -> Tensor:
    if values.shape[2] < FEWEST_PIXELS * count:
        return sum_in_float64(values, slots, count)
    values, slots, shape = values.contiguous(), slots.contiguous(), (*values.shape[:2], count)
    tops, (high, low) = values.new_zeros(shape, dtype=torch.int32), values.new_zeros(2, *shape, dtype=torch.int64)
    sums = values.new_empty(shape, dtype=torch.float64)
    _launch_by_groups(_find_tops, values, slots, count, tops)
    _launch_by_groups(_sum_units, values, slots, count, tops, high, low)
    launch(_units_to_floats, sums.numel(), tops, high, low, sums)
    return sums


@triton.jit
def _float_bits(values: tl.tensor, index: tl.tensor, wanted: tl.tensor) -> tl.tensor:
    return gather(values, index, wanted).to(tl.float32).to(tl.int32, bitcast=True)


@triton.jit
def _top(bits: tl.tensor) -> tl.tensor:
    """Return a bound on a float's exponent, coarse enough for most neighbours to share."""
    exponent = bits >> 23 & 255
    return tl.where(exponent == 255, NOT_FINITE, exponent | 3)


@kernel
def _find_tops(
    count: tl.int64,
    values: tl.tensor,
    slots: tl.tensor,
    channels: tl.int64,
    plane: tl.int64,
    room: tl.int64,
    tops: tl.tensor,
    GROUP: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    source, total, remaining, starts, _ = _find_runs(count, slots, channels, plane, room, GROUP, BLOCK)
    for channel in range(GROUP):
        wanted = channel < remaining
        top = _top(_float_bits(values, source, wanted))
        rises = wanted & (starts | (top > _top(_float_bits(values, source - 1, wanted & ~starts))))
        rises &= top > gather(tops, total, rises)  # tops only grow, so a stale read is safe
        tl.atomic_max(tops + total, top, mask=rises, sem="relaxed")
        source += plane
        total += room


@kernel
def _sum_units(
    count: tl.int64,
    values: tl.tensor,
    slots: tl.tensor,
    channels: tl.int64,
    plane: tl.int64,
    room: tl.int64,
    tops: tl.tensor,
    highs: tl.tensor,
    lows: tl.tensor,
    GROUP: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    source, total, remaining, starts, ends = _find_runs(count, slots, channels, plane, room, GROUP, BLOCK)
    for channel in range(GROUP):
        wanted = channel < remaining
        bits = _float_bits(values, source, wanted)
        exponent = bits >> 23 & 255
        mantissa = bits & 0x7FFFFF | tl.minimum(exponent, 1) << 23
        below_top = tl.where(wanted, gather(tops, total, wanted) - tl.maximum(exponent, 1), 0)
        units = mantissa.to(tl.int64) << SHIFT >> tl.minimum(below_top, 63).to(tl.int64)
        units = tl.where(bits < 0, -units, units)
        _add_runs(highs + total, units >> LOW_BITS, starts, ends, wanted)
        low = units & (LOW_RANGE - 1)  # zero, but for values far below the top
        tl.atomic_add(lows + total, low, mask=low != 0, sem="relaxed")
        source += plane
        total += room


@kernel
def _units_to_floats(
    count: tl.int64, tops: tl.tensor, highs: tl.tensor, lows: tl.tensor, sums: tl.tensor, BLOCK: tl.constexpr
) -> None:
    index, active = lanes(count, BLOCK)
    top, high, low = gather(tops, index, active), gather(highs, index, active), gather(lows, index, active)
    units = high.to(tl.float64) * LOW_RANGE + low.to(tl.float64)
    unit = tl.where(top == NOT_FINITE, -1, (top.to(tl.int64) + (1023 - 127 - 23 - SHIFT)) << 52)  # -1 is a NaN
    tl.store(sums + index, units * unit.to(tl.float64, bitcast=True), mask=active)
