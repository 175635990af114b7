"""Seeded spanning forests: Borůvka rounds in which a tree stops picking once it holds a seed."""

from collections.abc import Callable

import torch
from torch import Tensor

from gpuseg.graph._keyed import EdgeList
from gpuseg.ops.graph import edges, keys, pointers
from gpuseg.ops.reduce.extremes import scatter_min_


def seeded_forest(u: Tensor, v: Tensor, is_seed: Tensor) -> Tensor:
    """Return the int32 root of each node, once Kruskal's algorithm has joined all but trees that both hold a seed.

    The (E,) int32 ends come lightest edge first, without loops. A tree's root is its seed, if it has one.
    """
    return _grow(u, v, len(is_seed), lambda root, edge: is_seed)


def deep_forest(u: Tensor, v: Tensor, weight: Tensor, floor: Tensor, depth: Tensor) -> Tensor:
    """As `seeded_forest`, but an edge is refused if it lies `depth` or more above the floors of both its trees.

    `weight` is (E,) and ascends, and `floor` and `depth` are (n,). A tree's floor is the least of its nodes'.
    A node that joins a tree early was shallow at a heavier edge still, so it changes no verdict on a lighter one.
    """
    floors, order = floor.sort()
    rank = torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=order.device))
    is_deep = torch.zeros_like(floor, dtype=torch.bool)

    def has_stopped(root: Tensor, edge: Tensor) -> Tensor:
        lowest = floors.index_select(0, scatter_min_(rank, root, rank.clone()))
        return is_deep.logical_or_(weight.index_select(0, edge).sub_(lowest) >= depth)

    return _grow(u, v, len(floor), has_stopped)


def _grow(u: Tensor, v: Tensor, count: int, has_stopped: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Run rounds until no tree can pick. Each at least halves the trees that do.

    `has_stopped` takes each node's root and the row of each root's lightest edge, and marks roots, for good.
    """
    root = torch.arange(count, dtype=torch.int32, device=u.device)
    row = torch.arange(len(u), dtype=torch.int32, device=u.device)
    while len(u):
        graph = EdgeList.unweighted(u, v, count)
        best = graph.lightest(None, count)
        is_open = ~has_stopped(root, row.index_select(0, keys.position_of(best)))
        merged = pointers.roots(graph.picks(best.mul_(is_open), None)[0], min(len(u) + 1, count))
        root, u, v = (merged.index_select(0, nodes) for nodes in (root, u, v))
        can_join = (is_open.index_select(0, u) | is_open.index_select(0, v)).logical_and_(u != v)
        u, v, row = edges.select(can_join, u, v, row)
    return root
