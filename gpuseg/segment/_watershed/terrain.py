"""Elevations as a flat array of integer heights, on which every pixel but those of a minimum has a way down.

    bits 63..32: the elevation, as an int32 of the same order  |  bits 31..0: steps from the plateau's rim

A wall follows each row, plane and item, so a neighbour is a fixed step away and never wraps around.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad

from gpuseg._core.chunks import crop
from gpuseg._core.neighbours import Offsets
from gpuseg.ops.constants import table
from gpuseg.ops.graph import edges, grid
from gpuseg.ops.reduce.extremes import scatter_min_

WALL = 2**31 - 1  # above every elevation; also what lies outside the mask


@dataclass(frozen=True)
class Layout:
    """How (B, *size) maps lie in a flat (N,) array, which starts and ends with `reach` entries of wall."""

    shape: tuple[int, ...]  # (B, *size)
    offsets: Offsets

    @property
    def walled(self) -> tuple[int, ...]:
        return tuple(length + 1 for length in self.shape[1:])

    @property
    def item_length(self) -> int:
        return math.prod(self.walled)

    @cached_property
    def steps(self) -> tuple[int, ...]:
        """To the neighbours, in the order of their edges: for each direction, back and then forth."""
        return tuple(sign * step for step in grid.steps_of(self.offsets, self.walled) for sign in (-1, 1))

    @cached_property
    def reach(self) -> int:
        return max(self.steps)

    def flat(self, maps: Tensor, fill: int) -> Tensor:
        values = maps.new_full((self.shape[0] * self.item_length + 2 * self.reach,), fill)
        self.maps(values).copy_(maps)
        return values

    def maps(self, values: Tensor) -> Tensor:
        return crop(self.shifted(values).view(-1, *self.walled), self.shape[1:])

    def shifted(self, values: Tensor, step: int = 0) -> Tensor:
        """Return a view of the entry that lies `step` from each one between the two ends."""
        reach = self.reach
        return values[reach + step : len(values) - reach + step]

    def lowest_around(self, values: Tensor) -> Tensor:
        """Return the least of each entry and its neighbours."""
        lowest = values.clone()
        inner = self.shifted(lowest)
        for step in self.steps:
            inner.clamp_max_(self.shifted(values, step))
        return lowest


def levels_of(elevation: Tensor, mask: Tensor | None) -> Tensor:
    """Return int32 with the order and the ties of finite elevations, and WALL outside the mask."""
    if elevation.is_floating_point() and elevation.itemsize <= 4:
        bits = elevation.float().view(torch.int32)
        level = (bits & WALL).mul_((bits >> 31).bitwise_or_(1))  # sign and magnitude, so that -0 is 0
    elif elevation.itemsize < 4:
        level = elevation.int()
    else:
        level = _ranks(elevation)
    return level if mask is None else level.masked_fill_(~mask, WALL)


def _ranks(elevation: Tensor) -> Tensor:
    if elevation.is_floating_point():
        bits = elevation.view(torch.int64)
        values = (bits & 2**63 - 1).mul_((bits >> 63).bitwise_or_(1))  # integers sort faster
    else:
        values = elevation.view(torch.int64) ^ -(2**63) if elevation.dtype == torch.uint64 else elevation.long()
    values, order = values.flatten().sort(stable=True)
    rank = pad(values[1:] != values[:-1], (1, 0)).cumsum(0, dtype=torch.int32)
    return torch.empty_like(rank).scatter_(0, order, rank).view(elevation.shape)


def heights_of(level: Tensor, is_marker: Tensor | None, layout: Layout) -> Tensor:
    """Return the int64 heights of flat levels, by a breadth-first search of all plateaus at once.

    A rim is the pixels that have a lower neighbour or a marker. A plateau without one is a minimum, and stays flat.
    """
    is_inner = layout.lowest_around(level).bitwise_xor_(level).bool().logical_not_().logical_and_(level != WALL)
    if is_marker is not None:
        is_inner &= ~is_marker
    # Most of an image is rim, so the first step is taken by all pixels at once, and only later ones by a front.
    is_off_rim = layout.lowest_around(level.masked_fill(is_inner, WALL)).bitwise_xor_(level).bool()
    front = is_off_rim.logical_not_().logical_and_(is_inner).nonzero().view(-1)

    # Neither of two inner neighbours is the lower, so they share a plateau, and the front need compare no levels.
    state = is_inner.long().mul_(2**62)  # above every ticket until a pixel is reached, and then minus its distance
    steps, distance = table(layout.steps, torch.int64, level.device), 1
    while len(front):
        state.index_fill_(0, front, -distance)
        around = (front[:, None] + steps).view(-1)
        ticket = torch.arange(1, len(around) + 1, device=front.device)  # of those who reach a pixel, the first wins
        (front,) = edges.select(scatter_min_(state, around, ticket).index_select(0, around) == ticket, around)
        distance += 1
    return level.long().bitwise_left_shift_(32).sub_(state.clamp_max_(0))


def ways_down(height: Tensor, is_marker: Tensor | None, layout: Layout) -> Tensor:
    """Point each pixel at its lowest neighbour, across its lightest edge. Markers and minima point at themselves.

    Returns (N,) int32 parents.
    """
    lowest = layout.shifted(layout.lowest_around(height))
    moves = (*reversed(layout.steps), 0)  # of equally low ones, the last in this list is taken
    choice, scratch = torch.zeros_like(lowest), torch.empty_like(lowest)
    for number, step in enumerate(moves[1:], start=1):
        choice.clamp_min_(torch.eq(lowest, layout.shifted(height, step), out=scratch).mul_(number))
    move = table(moves, torch.int32, height.device).index_select(0, choice)
    stays = layout.shifted(height) == WALL << 32
    if is_marker is not None:
        stays |= layout.shifted(is_marker)
    parent = torch.arange(len(height), dtype=torch.int32, device=height.device)
    layout.shifted(parent).add_(move.mul_(stays.logical_not_()))
    return parent
