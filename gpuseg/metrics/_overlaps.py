"""How many pixels each region shares with each segment of an annotation: a sparse contingency table."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from gpuseg._core.labels import MASKED
from gpuseg.metrics._scoring import mean_over_truths
from gpuseg.ops.reduce.sums import add_rows_


class Groups(NamedTuple):
    """A division of entries into groups. Some numbers may be unused."""

    number: Tensor  # (N,) int64, below `bound`
    bound: int

    def select(self, entries: Tensor) -> "Groups":
        return Groups(self.number.index_select(0, entries), self.bound)

    def sum(self, values: Tensor) -> Tensor:
        totals = values.new_zeros(self.bound)
        if values.is_floating_point():
            return add_rows_(totals, self.number, values)
        return totals.scatter_add_(0, self.number, values)

    def max(self, values: Tensor) -> Tensor:
        """Return each group's largest value, and at least 0."""
        return values.new_zeros(self.bound).scatter_reduce_(0, self.number, values, "amax")

    def spread(self, per_group: Tensor) -> Tensor:
        """Give each entry its group's value."""
        return per_group.index_select(0, self.number)


class Overlaps(NamedTuple):
    """The cells that are not empty, of one table for each image and annotation."""

    shared: Tensor  # (N,) int64 pixels in each cell
    region: Groups  # the cell's row: a region of the labels
    segment: Groups  # its column: a segment of the annotation
    table: Groups
    shape: tuple[int, int]  # (B, T) tables

    def area(self, groups: Groups) -> Tensor:
        """Return, for each cell, the scored pixels of its region or its segment."""
        return groups.spread(groups.sum(self.shared))

    def total(self, per_cell: Tensor) -> Tensor:
        """Return the (B, T) float64 sums over each table."""
        return self.table.sum(per_cell).view(self.shape).double()

    def mean_per_pixel(self, per_cell: Tensor) -> Tensor:
        """Return each table's total per scored pixel, averaged over the annotations, as (B,)."""
        pixels = self.total(self.shared)
        return mean_over_truths(self.total(per_cell) / pixels, pixels > 0)


def overlaps(labels: Tensor, truths: list[Tensor]) -> Overlaps:
    """Count the overlaps of (B, *size) int64 maps, without the pixels that are -1 in either."""
    batch, pixels, count = len(labels), math.prod(labels.shape[1:]), len(truths)
    maps = [one.flatten(1) for one in (labels, *truths)]
    start, length = _runs(maps)
    at_start = torch.stack([one.flatten().index_select(0, start) for one in maps])  # (1 + T, runs)
    in_region, in_segment = at_start[0].repeat(count), at_start[1:].flatten()  # an entry per annotation and run
    weight = length.repeat(count) * ((in_region != MASKED) & (in_segment != MASKED))

    annotation = torch.arange(count, device=labels.device)[:, None]
    table = Groups((start // pixels * count + annotation).flatten(), batch * count)
    limit = 2 * count * labels.numel()
    region, segment = split(table, in_region, limit), split(table, in_segment, limit)
    cell = split(region, in_segment, limit)

    shared = cell.sum(weight)
    filled = shared.nonzero()[:, 0]
    entry = cell.max(torch.arange(len(weight), device=labels.device)).index_select(0, filled)
    return Overlaps(
        shared.index_select(0, filled), region.select(entry), segment.select(entry), table.select(entry), (batch, count)
    )


def split(groups: Groups, values: Tensor, limit: int) -> Groups:
    """Divide each group by its entries' int64 `values`, into numbers below `limit` or the count of entries.

    Values in a narrow range are their own numbers, which spares sorting them.
    """
    if not len(values):
        return groups
    low, high = torch.stack(values.aminmax()).tolist()
    span = high - low + 1
    if groups.bound * span <= limit:
        return Groups((values - low).add_(groups.number, alpha=span), groups.bound * span)
    if groups.bound * span >= 2**63:
        distinct, values = values.unique(return_inverse=True)
        low, span = 0, len(distinct)
    distinct, number = (values - low).add_(groups.number, alpha=span).unique(return_inverse=True)
    return Groups(number, len(distinct))


def _runs(maps: list[Tensor]) -> tuple[Tensor, Tensor]:
    """Return the flat start and the length of each stretch along which none of the (B, N) maps changes."""
    starts = torch.zeros(maps[0].shape, dtype=torch.bool, device=maps[0].device)
    starts[:, 0] = True
    for one in maps:
        starts[:, 1:].logical_or_(one[:, 1:] != one[:, :-1])
    start = starts.view(-1).nonzero()[:, 0]
    return start, start.diff(append=start.new_full((1,), starts.numel()))
