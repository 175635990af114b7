"""The connected parts of label maps."""

import torch
from torch import Tensor

from gpuseg._core.labels import MASKED
from gpuseg._core.numbering import number_by_first
from gpuseg.graph._keyed import EdgeList
from gpuseg.graph._pixels import OFFSETS
from gpuseg.graph._rounds import components
from gpuseg.ops import keys


def neighbour_slices(offset: tuple[int, ...]) -> tuple[tuple, tuple]:
    """Return two slicings of (..., *size) maps that pair each pixel with the one at `offset` from it."""
    here = (slice(max(-move, 0), -move if move > 0 else None) for move in offset)
    there = (slice(max(move, 0), move if move < 0 else None) for move in offset)
    return (..., *here), (..., *there)


def connected_parts(labels: Tensor, connectivity: int | None = None) -> Tensor:
    """Give each connected part of a region its own label, in (B, *size) int64 maps; -1 stays.

    By default pixels connect through their sides (4 or 6 neighbours). The nodes are the runs along each row.
    """
    if not labels.numel():
        return labels.clone()
    by_connectivity = OFFSETS[labels.ndim - 1]
    _, *across_rows = by_connectivity[connectivity or min(by_connectivity)]
    starts_run = torch.ones_like(labels, dtype=torch.bool, memory_format=torch.contiguous_format)
    starts_run[..., 1:] = labels[..., 1:] != labels[..., :-1]
    run = starts_run.flatten().cumsum(0, dtype=torch.int32).view(labels.shape)

    pairs = []
    for here, there in map(neighbour_slices, across_rows):
        first_contact = (starts_run[here] | starts_run[there]) & (labels[here] == labels[there])
        where = first_contact.nonzero(as_tuple=True)
        pairs.append((run[here][where], run[there][where]))
    u, v = map(torch.cat, zip(*pairs, strict=True))
    graph = EdgeList(u, v, keys.pack(torch.zeros_like(u, dtype=torch.float32)), int(run.flatten()[-1]) + 1)

    part = components(graph).index_select(0, run.flatten()).view(len(labels), -1)
    return number_by_first(part, graph.num_nodes, (labels != MASKED).flatten(1)).view(labels.shape)
