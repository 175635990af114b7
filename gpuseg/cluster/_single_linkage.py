"""Single linkage and the inlier-outlier rule, read off the merge tree of Borůvka rounds."""

import torch
from torch import Tensor

from gpuseg.cluster._merges import Merges
from gpuseg.graph._felzenszwalb import merge as felzenszwalb_regions
from gpuseg.graph._forest import _keys_in_order_of
from gpuseg.graph._keyed import EdgeList
from gpuseg.graph._rounds import components, merge_tree, run_rounds
from gpuseg.ops import edges, keys, pointers


def single_merges(u: Tensor, v: Tensor, weight: Tensor, count: int) -> Merges:
    """Return the merges of Kruskal's algorithm, ties by position, on (E,) int32 edges without loops."""
    if not len(weight):
        return Merges.joined([], weight)
    graph = EdgeList(u, v, keys.renumber(_keys_in_order_of(weight)), count)
    parent, key, levels = merge_tree(run_rounds(graph))
    child = key.nonzero().view(-1)
    key, order = key.index_select(0, child).sort(stable=True)
    child = child.index_select(0, order)
    parent = parent.index_select(0, child)

    # A node of the tree is known by the same point as its first child, which absorbs the others in turn.
    turn = torch.arange(len(child), device=child.device)
    first_turn = turn.new_zeros(sum(levels)).scatter_reduce_(0, parent, turn, "amin", include_self=False)
    first_child = child.index_select(0, first_turn)
    first_child[:count] = torch.arange(count, device=child.device)
    point = pointers.roots(first_child.int(), len(levels)).long()
    parent, child, key = edges.select(first_turn.index_select(0, parent) != turn, parent, child, key)
    height = weight.index_select(0, keys.position_of(key))
    return Merges(point.index_select(0, parent), point.index_select(0, child), height)


def inlier_outlier_merges(u: Tensor, v: Tensor, weight: Tensor, count: int, k: float) -> Merges:
    """Return the merges of Felzenszwalb and Huttenlocher's algorithm: Kruskal's, within each of its regions."""
    if not len(weight):
        return Merges.joined([], weight)
    rounded = weight.float()
    (region,) = felzenszwalb_regions(EdgeList(u, v, keys.pack(rounded), count), rounded.new_full((), k), 1, (1, count))
    is_inside = region.index_select(0, u) == region.index_select(0, v)
    u, v, rounded = edges.select(is_inside, u, v, rounded)
    return single_merges(u, v, rounded.to(weight.dtype), count)


def single_matrix_merges(matrix: Tensor, valid: Tensor) -> Merges:
    """Return single linkage's merges of (B, N) points, given (B, N, N) distances, which are overwritten."""
    batch, count = valid.shape
    point = torch.arange(batch * count, dtype=torch.int32, device=valid.device)
    item_start = point.view(batch, count)[:, :1]
    matrix.masked_fill_(~valid[:, None], torch.inf).masked_fill_(~valid[..., None], torch.inf)
    cluster, picks = point, [(point[:0], point[:0], matrix.new_empty(0))]
    while True:
        by_item = cluster.view(batch, count)
        distance, column = matrix.masked_fill_(by_item[..., None] == by_item[:, None], torch.inf).min(2)
        distance, nearest = distance.flatten(), (column + item_start).flatten().int()

        # One pick for each cluster. Ties may close a cycle, which Kruskal's algorithm opens again at no cost.
        shortest = torch.full_like(distance, torch.inf).scatter_reduce_(0, cluster, distance, "amin")
        is_shortest = (distance == shortest.index_select(0, cluster)) & (distance < torch.inf)
        chosen = torch.full_like(point, -1).scatter_reduce_(0, cluster, torch.where(is_shortest, point, -1), "amax")
        u, v, weight = edges.select(chosen.index_select(0, cluster) == point, point, nearest, distance)
        if not len(weight):
            u, v, weight = map(torch.cat, zip(*picks, strict=True))
            return single_merges(u, v, weight, len(point))
        picks.append((u, v, weight))
        ends = cluster.index_select(0, u), cluster.index_select(0, v)
        cluster = components(EdgeList(*ends, keys.pack(torch.zeros_like(u).float()), len(point))).index_select(
            0, cluster
        )
