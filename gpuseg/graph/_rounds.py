"""Borůvka rounds: every node picks its lightest edge, and each tree of picks becomes one supernode."""

from typing import NamedTuple

import torch
from torch import Tensor

from gpuseg.graph._keyed import EdgeList, PixelGraph
from gpuseg.ops.graph import edges, pointers
from gpuseg.ops.reduce.extremes import scatter_min_


class Rounds(NamedTuple):
    """Level 0 is the graph's nodes, and each round adds one of supernodes. Supernode 0 takes those with no edge."""

    keys: list[Tensor]  # for each level, (n,) the lightest edge that leaves each node
    supernodes: list[Tensor]  # for each level but the last, (n,) int32 nodes of the next


class MergeTree(NamedTuple):
    """The merges of Kruskal's algorithm, as a tree whose n nodes are stored level by level.

    A node starts from the two children with its lowest key, and the others join it one by one in the order of
    their keys. It is whole before its own key comes up. One last node is the parent of whatever joins nothing.
    """

    parent: Tensor  # (n,) int32
    key: Tensor  # (n,) the edge by which the node joins its parent
    levels: list[int]  # the number of nodes in each level, that last node's included


def _number_trees(parent: Tensor, is_root: Tensor) -> tuple[Tensor, int]:
    """Number the trees of picks from 1. Return each node's tree, 0 if it picked nothing, and the count."""
    number = is_root.cumsum(0, dtype=torch.int32)
    trees = int(number[-1])
    depth = len(parent) - 2 * trees + 1 if trees else 0  # the other trees have two nodes or more
    return number.mul_(is_root).index_select(0, pointers.roots(parent, depth)), trees + 1


def run_rounds(graph: EdgeList | PixelGraph, max_rounds: int = 32) -> Rounds:
    """Run rounds until no edge is left, or for `max_rounds`."""
    label = None  # the supernode, in the newest level, of each of the graph's nodes
    rounds, open_edges = Rounds([graph.lightest(None, graph.num_nodes)], []), graph
    while len(rounds.supernodes) < max_rounds:
        supernode, count = _number_trees(*graph.picks(rounds.keys[-1], label))
        if count == 1:
            break
        label = supernode if label is None else supernode.index_select(0, label)
        rounds.supernodes.append(supernode)
        if len(rounds.supernodes) < max_rounds:
            open_edges = open_edges.shortened(label)
        rounds.keys.append(open_edges.lightest(label, count))
    return rounds


def merge_tree(rounds: Rounds) -> MergeTree:
    """Return the single-linkage tree; of rounds that stopped early, its lower part."""
    levels = [len(key) for key in rounds.keys]
    key = torch.cat([*rounds.keys, rounds.keys[0].new_zeros(1)])
    above = [supernode + sum(levels[: level + 1]) for level, supernode in enumerate(rounds.supernodes)]
    supernode = torch.cat([*above, key.new_full((levels[-1] + 1,), sum(levels), dtype=torch.int32)])
    # A pick heavier than its supernode's own comes after that one has merged, so it joins a later node.
    return MergeTree(pointers.first_heavier_ancestor(supernode, key, len(levels)), key, [*levels, 1])


def components(u: Tensor, v: Tensor, count: int) -> Tensor:
    """Return the lowest node of each node's connected component, for (E,) int32 ends below `count`.

    In a round, each tree hooks its root on to the lowest that it touches, which halves the trees every two rounds.
    """
    root = torch.arange(count, dtype=torch.int32, device=u.device)
    while len(u):
        root = pointers.roots(scatter_min_(root, torch.maximum(u, v), torch.minimum(u, v)), min(len(u) + 1, count))
        u, v = root.index_select(0, u), root.index_select(0, v)
        u, v = edges.select(u != v, u, v)
    return root
