"""The connected parts of label maps."""

from typing import NamedTuple

import torch
from torch import Tensor

from gpuseg._core.labels import MASKED
from gpuseg._core.neighbours import OFFSETS, neighbour_slices
from gpuseg.graph.internal import components


class Parts(NamedTuple):
    """The parts of a batch, numbered through it from 1 in raster order. Part 0 is the masked pixels."""

    run: Tensor  # (B, *size) int32, each pixel's run along its row
    of_run: Tensor  # (runs,) int32
    counts: Tensor  # (B,) int64, the parts of each map

    def spread(self, per_run: Tensor) -> Tensor:
        return per_run.index_select(0, self.run.flatten()).view(self.run.shape)


def connected_parts(labels: Tensor, connectivity: int | None = None) -> Tensor:
    """Give each connected part of a region its own label, in (B, *size) int64 maps; -1 stays.

    By default pixels connect through their sides (4 or 6 neighbours).
    """
    if not labels.numel():
        return labels.clone()
    parts = find_parts(labels, connectivity)
    before = (parts.counts.cumsum(0) - parts.counts).view(-1, *[1] * (labels.ndim - 1))
    return parts.spread(parts.of_run.long() - 1).sub_(before).clamp_(min=MASKED)


def find_parts(labels: Tensor, connectivity: int | None = None) -> Parts:
    """Find the connected parts of (B, *size) maps that are not empty, as a graph of the runs along each row."""
    by_connectivity = OFFSETS[labels.ndim - 1]
    _, *across_rows = by_connectivity[connectivity or min(by_connectivity)]
    starts_run = torch.ones_like(labels, dtype=torch.bool, memory_format=torch.contiguous_format)
    starts_run[..., 1:] = labels[..., 1:] != labels[..., :-1]
    run = starts_run.flatten().cumsum(0, dtype=torch.int32).sub_(1).view(labels.shape)
    is_inside = labels.flatten()[starts_run.flatten()] != MASKED  # of each run

    pairs = []
    for here, there in map(neighbour_slices, across_rows):
        first_contact = (starts_run[here] | starts_run[there]) & (labels[here] == labels[there])
        where = first_contact.nonzero(as_tuple=True)
        pairs.append((run[here][where], run[there][where]))
    u, v = map(torch.cat, zip(*pairs, strict=True))

    first_run = components(u, v, len(is_inside))
    is_first = first_run == torch.arange(len(first_run), dtype=torch.int32, device=run.device)
    number = is_first.logical_and_(is_inside).cumsum(0, dtype=torch.int32)
    totals = number.index_select(0, run.flatten(1)[:, -1]).long()
    return Parts(run, number.index_select(0, first_run).mul_(is_inside), totals.diff(prepend=totals.new_zeros(1)))
