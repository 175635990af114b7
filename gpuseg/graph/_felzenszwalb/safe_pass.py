"""The first pass of Felzenszwalb-Huttenlocher merging: all that a bound proves, with no sorting.

The sequential algorithm merges across an edge of weight w if w ≤ limit(C) = Int(C) + k / |C| on both sides.
Let S be a supernode, and m(S) the weight of its children's lightest pick. On its way to S, Kruskal's algorithm forms
clusters C ⊆ S. A single node has limit(C) = k. One that holds two children has Int(C) ≥ m(S) and |C| ≤ |S|. So

    limit(C) ≥ bound(S) = min(k, m(S) + k / |S|),

and a child that is a supernode has its own bound. No edge up to these bounds is refused, so there the two algorithms
make the same merges. Rounding is monotone, so this holds in float32 too.
"""

import torch
from torch import Tensor

from gpuseg.graph._felzenszwalb.states import ClusterStates
from gpuseg.graph._keyed import EdgeList, PixelGraph
from gpuseg.graph._rounds import Rounds, run_rounds
from gpuseg.ops.graph.keys import LIGHTEST, NO_EDGE, first_key_over, weight_of
from gpuseg.ops.reduce.extremes import scatter_max_, scatter_min_
from gpuseg.ops.reduce.numbering import number_kept

ROUNDS = 4  # supernodes then have a few hundred nodes, and the bound proves little more


def safe_pass(graph: EdgeList | PixelGraph, k: Tensor) -> tuple[Tensor, ClusterStates]:
    """Merge single nodes. Return each node's cluster, in int32 from 1, and the clusters' states."""
    rounds = run_rounds(graph, ROUNDS)
    ones = torch.ones_like(rounds.keys[0], dtype=torch.int32)
    cutoffs, k = _find_cutoffs(rounds, ones, k)
    cluster, last_merge = _join_below(rounds, cutoffs)

    size = ones.new_zeros(len(last_merge)).scatter_add_(0, cluster, ones)
    number, rows = number_kept(size.bool())
    size, k = size.index_select(0, rows), k.index_select(0, rows) if k.ndim else k
    size[0] = 0
    limit = weight_of(last_merge.index_select(0, rows)).add_(k / size)
    return number.index_select(0, cluster), ClusterStates(size, limit, k)


def _find_cutoffs(rounds: Rounds, size: Tensor, k: Tensor) -> tuple[list[Tensor], Tensor]:
    """Going up, find for each level the key below which a node's merges are proven. Also give all nodes a k."""
    cutoffs, ks = [rounds.keys[0]], [k]
    unproven = None  # for each node, the first edge at or after its own that cannot be trusted
    for supernode, child_key, key in zip(rounds.supernodes, rounds.keys, rounds.keys[1:], strict=False):
        size = size.new_zeros(len(key)).scatter_add_(0, supernode, size)
        if k.ndim:
            k = scatter_max_(torch.zeros_like(size), supernode, k.view(torch.int32)).view(torch.float32)
        lightest_pick = scatter_min_(torch.zeros_like(key), supernode, child_key)
        stop = first_key_over(torch.fmin(weight_of(lightest_pick).add_(k / size), k))
        stop *= stop <= key  # later edges are tested by the cluster that this supernode has joined by then
        if unproven is not None:
            scatter_min_(stop, supernode, unproven)
        unproven = torch.maximum(key, stop)
        cutoffs.append(torch.minimum(key, stop))
        ks.append(k)
    return cutoffs, torch.cat(ks) if k.ndim else k


def _join_below(rounds: Rounds, cutoffs: list[Tensor]) -> tuple[Tensor, Tensor]:
    """Going down, join each pick that is below its supernode's cutoff; it then shares that cutoff and cluster.

    Clusters are numbered through all levels. Return the cluster of each leaf, and each one's last merge.
    """
    levels = [len(key) for key in rounds.keys]
    last_merge = cutoffs[0].new_full((sum(levels),), LIGHTEST)
    last_merge[:1].fill_(NO_EDGE)  # the dummy for all that do not join
    nodes = torch.arange(sum(levels), dtype=torch.int32, device=last_merge.device).split(levels)
    cluster, cutoff = nodes[-1], cutoffs[-1]
    for level in reversed(range(len(rounds.supernodes))):
        supernode, key = rounds.supernodes[level], rounds.keys[level]
        cutoff = cutoff.index_select(0, supernode)
        joins = key < cutoff
        joined = cluster.index_select(0, supernode).mul_(joins)  # whose number is above any of this level
        cluster = torch.maximum(joined, nodes[level])
        scatter_max_(last_merge, joined, key)
        if level:
            cutoff = torch.where(joins, cutoff, cutoffs[level])
    last_merge[:1].fill_(LIGHTEST)
    return cluster, last_merge
