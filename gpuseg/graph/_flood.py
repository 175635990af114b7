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
    return _grow(u, v, len(is_seed), lambda tree, root, edge: is_seed.index_select(0, root))


def deep_forest(u: Tensor, v: Tensor, weight: Tensor, floor: Tensor, depth: Tensor) -> Tensor:
    """As `seeded_forest`, but an edge is refused if it lies `depth` or more above the floors of both its trees.

    `weight` is (E,) and ascends, and `floor` and `depth` are (n,). A tree's floor is the least of its nodes'.
    A node that joins a tree early was shallow at a heavier edge still, so it changes no verdict on a lighter one.
    """
    floors, order = floor.sort()
    rank = torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=order.device))

    def has_stopped(tree: Tensor, root: Tensor, edge: Tensor) -> Tensor:
        lowest = floors.index_select(0, scatter_min_(rank.index_select(0, root), tree, rank))
        return weight.index_select(0, edge).sub_(lowest) >= depth.index_select(0, root)

    return _grow(u, v, len(floor), has_stopped)


def _grow(u: Tensor, v: Tensor, count: int, has_stopped: Callable[[Tensor, Tensor, Tensor], Tensor]) -> Tensor:
    """Run rounds until no tree can pick. Each at least halves the trees that do.

    `has_stopped` takes each node's tree, and each tree's root and the row of its lightest edge. It marks trees.
    """
    root = tree = torch.arange(count, dtype=torch.int32, device=u.device)
    row = torch.arange(len(u), dtype=torch.int32, device=u.device)
    is_open = torch.ones_like(root, dtype=torch.bool)
    while len(u):
        graph = EdgeList.unweighted(u, v, len(root))
        best = graph.lightest(None, len(root))
        is_open &= ~has_stopped(tree, root, row.index_select(0, keys.position_of(best)))
        parent = graph.picks(best.mul_(is_open), None)[0]
        is_root = parent == torch.arange(len(root), dtype=torch.int32, device=u.device)
        number = is_root.cumsum(0, dtype=torch.int32).sub_(1)
        root, is_open = edges.select(is_root, root, is_open)
        merged = number.index_select(0, pointers.roots(parent, len(parent) - len(root) + 1))
        tree, u, v = (merged.index_select(0, trees) for trees in (tree, u, v))
        side = torch.arange(1, len(root) + 1, dtype=torch.int32, device=u.device).mul_(is_open)  # 0 once stopped
        u, v, row = edges.select(side.index_select(0, u).sub_(side.index_select(0, v)).bool(), u, v, row)
    return root.index_select(0, tree)
