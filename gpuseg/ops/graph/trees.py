"""Sweeps over a merge tree, whose nodes are stored level by level, each before its (n,) int32 `parent`.

`levels` counts the nodes of each level. The last level is one node, the parent of whatever joins nothing.
The children of any other node join it in the order of their keys.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad

from gpuseg.ops.backend import has_kernel
from gpuseg.ops.graph.keys import POSITION
from gpuseg.ops.reduce.extremes import scatter_max_, scatter_min_


def _fold_upwards(leaf_values: Tensor, parent: Tensor, levels: list[int], fold_: Callable[..., Tensor]) -> Tensor:
    values = pad(leaf_values, (0, len(parent) - len(leaf_values)))
    for parents, children in zip(parent.split(levels)[:-2], values.split(levels), strict=False):
        fold_(values, parents, children.clone())
    return values


@has_kernel
def sum_upwards(leaf_size: Tensor, parent: Tensor, levels: list[int]) -> Tensor:
    """Return every node's int32 size, the sum of its leaves'."""
    return _fold_upwards(leaf_size, parent, levels, lambda sizes, *terms: sizes.scatter_add_(0, *terms))


def copy_upwards(leaf_value: Tensor, parent: Tensor, levels: list[int]) -> Tensor:
    """Give every node the float32 value, not negative, that its leaves share."""
    return _fold_upwards(leaf_value.view(torch.int32), parent, levels, scatter_max_).view(torch.float32)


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
    is_first = pad(parent, (1, -1), value=-1) != parent
    before_siblings = torch.zeros_like(stop).scatter_add_(0, parent, (total - size).mul_(is_first))
    so_far = total.sub_(before_siblings.index_select(0, parent))
    limit = weight + (k.index_select(0, parent) if k.ndim else k) / so_far
    next_weight = torch.where(pad(parent, (-1, 1)) == parent, pad(weight, (-1, 1)), parent_weight)
    return scatter_min_(stop, parent, key.bitwise_or_(POSITION).add_(1).mul_(next_weight > limit))


@has_kernel
def stop_upwards(stop: Tensor, parent: Tensor, key: Tensor, levels: list[int]) -> Tensor:
    """Return each node's `stop` key, lowered to the key of its first child that has a stop, given or lowered."""
    stop = stop.clone()
    for parents, keys, stops in zip(*(column.split(levels)[:-2] for column in (parent, key, stop)), strict=True):
        scatter_min_(stop, parents, keys * stops.bool())
    return stop
