"""Single linkage and the inlier-outlier rule, read off the merge tree of Borůvka rounds."""

import torch
from torch import Tensor

from gpuseg._core.memory import block_bytes
from gpuseg.cluster._linkage.merges import Merges
from gpuseg.graph.internal import EdgeList, components, keys_in_order_of, merge_tree, run_rounds
from gpuseg.graph.internal import merge as felzenszwalb_regions
from gpuseg.ops.graph import edges, keys, pointers

APART = 1e300  # added to the distances that are not to be picked


def single_merges(u: Tensor, v: Tensor, weight: Tensor, count: int) -> Merges:
    """Return the merges of Kruskal's algorithm, ties by position, on (E,) int32 edges without loops."""
    if not len(weight):
        return Merges.joined([], weight)
    graph = EdgeList(u, v, keys.repositioned(keys_in_order_of(weight)), count)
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
    """Return single linkage's merges of (B, N) points, given symmetric (B, N, N) distances, which are overwritten."""
    batch, count = valid.shape
    point = torch.arange(batch * count, dtype=torch.int32, device=valid.device)
    if not valid.all():
        matrix.masked_fill_(~valid[:, None], torch.inf).masked_fill_(~valid[..., None], torch.inf)
    cluster, picks = point, [(point[:0], point[:0], matrix.new_empty(0))]
    while True:
        by_item = cluster.view(batch, count)
        last = by_item.masked_fill(~valid, -1).amax(1, keepdim=True)
        is_open = valid & (valid & (by_item != last)).any(1, keepdim=True)  # the points of items with several clusters
        if not is_open.any():
            u, v, weight = map(torch.cat, zip(*picks, strict=True))
            return single_merges(u, v, weight, len(point))
        distance = _outward_distances(matrix, by_item).flatten()

        # One pick for each cluster. Ties may close a cycle, which Kruskal's algorithm opens again at no cost.
        shortest = torch.full_like(distance, torch.inf).scatter_reduce_(0, cluster, distance, "amin")
        is_shortest = (distance == shortest.index_select(0, cluster)) & is_open.flatten()
        chosen = torch.full_like(point, -1).scatter_reduce_(0, cluster, torch.where(is_shortest, point, -1), "amax")
        u, weight = edges.select(chosen.index_select(0, cluster) == point, point, distance)
        v = _nearest_outside(matrix, by_item, u)
        picks.append((u, v, weight))
        joined = components(cluster.index_select(0, u), cluster.index_select(0, v), len(point))
        cluster = joined.index_select(0, cluster)


def _outward_distances(matrix: Tensor, cluster: Tensor) -> Tensor:
    """Return each point's least distance out of its (B, N) cluster, from the upper half of the matrix."""
    cluster, step = cluster.double(), _rows_at_once(matrix)
    least = torch.full_like(cluster, torch.inf)
    for start in range(0, cluster.shape[1], step):
        rows, columns = slice(start, start + step), slice(start, None)
        block = _set_apart(matrix[:, rows, columns], cluster[:, rows, None], cluster[:, None, columns])
        least[:, rows].clamp_max_(block.amin(2))
        least[:, columns].clamp_max_(block.amin(1))
    return least


def _nearest_outside(matrix: Tensor, cluster: Tensor, points: Tensor) -> Tensor:
    """Return the nearest point of another (B, N) cluster to each of (P,) int32 points, numbered through the batch."""
    cluster, (batch, count), found = cluster.double(), cluster.shape, []
    for part in points.split(batch * _rows_at_once(matrix)):
        item, row = part // count, part % count
        block = _set_apart(matrix[item, row], cluster[item, row, None], cluster.index_select(0, item))
        found.append(item * count + block.min(1).indices.int())
    return torch.cat(found)


def _set_apart(distances: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """Return the distances, with APART added where float64 `a` equals `b`. Arithmetic is faster than a mask."""
    is_inside = torch.eq(a, b, out=distances.new_empty(distances.shape))
    return torch.add(distances, is_inside, alpha=APART, out=is_inside)


def _rows_at_once(matrix: Tensor) -> int:
    return max(block_bytes(matrix.device, cpu=2**21, cuda=2**27) // (8 * matrix.shape[2]), 8)
