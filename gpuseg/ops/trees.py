"""Sweeps over a merge tree, whose nodes are stored level by level, each before its (n,) int32 `parent`.

`levels` counts the nodes of each level. The last level is one node, the parent of whatever joins nothing.
The children of any other node join it in the order of their keys.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from gpuseg.ops.backend import has_kernel
from gpuseg.ops.keys import POSITION


def _fold_upwards(leaf_values: Tensor, parent: Tensor, levels: list[int], reduce: str) -> Tensor:
    values = pad(leaf_values, (0, len(parent) - len(leaf_values)))
    for parents, children in zip(parent.split(levels)[:-2], values.split(levels), strict=False):
        values.scatter_reduce_(0, parents, children.clone(), reduce)
    return values


@has_kernel
def sum_upwards(leaf_size: Tensor, parent: Tensor, levels: list[int]) -> Tensor:
    """Return every node's int32 size, the sum of its leaves'."""
    return _fold_upwards(leaf_size, parent, levels, "sum")


def copy_upwards(leaf_value: Tensor, parent: Tensor, levels: list[int]) -> Tensor:
    """Give every node the value, not negative, that its leaves share."""
    return _fold_upwards(leaf_value, parent, levels, "amax")


@has_kernel
def stop_at_refusals(
    stop: Tensor, children: Tensor, parent: Tensor, key: Tensor, weight: Tensor, size: Tensor, k: Tensor
) -> Tensor:
    """Lower each parent's `stop`, in place, to just past the last child that it takes before it refuses an edge.

    After a child of weight w, a parent accepts edges up to w + k / (its size so far). The next edge is that of
    its next child or, after the last, its own. `children` lists nodes by parent, then by weight: ties need no
    order, since an edge as heavy as the one before is never refused. `k` is one float32, or one for each node.
    """
    parent = parent.index_select(0, children)
    parent_weight = weight.index_select(0, parent)
    key, weight, size = (column.index_select(0, children) for column in (key, weight, size))
    total = size.cumsum(0)
    before_siblings = stop.scatter_reduce(0, parent, total - size, "amin", include_self=False)
    so_far = total.sub_(before_siblings.index_select(0, parent))
    limit = weight + (k.index_select(0, parent) if k.ndim else k) / so_far
    next_weight = torch.where(pad(parent, (-1, 1)) == parent, pad(weight, (-1, 1)), parent_weight)
    return stop.scatter_reduce_(0, parent, key.bitwise_or_(POSITION).add_(1).mul_(next_weight > limit), "amin")


@has_kernel
def stop_upwards(stop: Tensor, parent: Tensor, key: Tensor, levels: list[int]) -> Tensor:
    """Return each node's `stop` key, lowered to the key of its first child that has a stop, given or lowered."""
    stop = stop.clone()
    for parents, keys, stops in zip(*(column.split(levels)[:-2] for column in (parent, key, stop)), strict=True):
        stop.scatter_reduce_(0, parents, keys * stops.bool(), "amin")
    return stop
