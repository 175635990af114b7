"""The first pass of Felzenszwalb-Huttenlocher merging: all that a bound proves, with no sorting.

No limit that a cluster has on its way to becoming a host is under min(k, the host's lightest pick +
k / the host's whole size). Up to that weight, the sequential algorithm is Kruskal's there.
"""

import torch
from torch import Tensor

from gpuseg.graph._clusters import Clusters, number_kept
from gpuseg.graph._keyed import EdgeList, Grid
from gpuseg.graph._rounds import Rounds, run_rounds
from gpuseg.ops.graph.keys import LIGHTEST, NO_EDGE, first_key_over, weight_of
from gpuseg.ops.reduce.extremes import scatter_max_, scatter_min_

ROUNDS = 4  # hosts then have a few hundred nodes, and the bound proves little more


def safe_pass(graph: EdgeList | Grid, k: Tensor) -> tuple[Tensor, Clusters]:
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
    return number.index_select(0, cluster), Clusters(size, limit, k)


def _find_cutoffs(rounds: Rounds, size: Tensor, k: Tensor) -> tuple[list[Tensor], Tensor]:
    """Going up, find for each level the key below which a node's merges are proven. Also give all nodes a k."""
    cutoffs, ks = [rounds.keys[0]], [k]
    unproven = None  # for each node, the first edge at or after its own that cannot be trusted
    for host, child_key, key in zip(rounds.hosts, rounds.keys, rounds.keys[1:], strict=False):
        size = size.new_zeros(len(key)).scatter_add_(0, host, size)
        if k.ndim:
            k = scatter_max_(torch.zeros_like(size), host, k.view(torch.int32)).view(torch.float32)
        lightest_pick = scatter_min_(torch.zeros_like(key), host, child_key)
        stop = first_key_over(torch.fmin(weight_of(lightest_pick).add_(k / size), k))
        stop *= stop <= key  # later edges are tested by the cluster that this host has joined by then
        if unproven is not None:
            scatter_min_(stop, host, unproven)
        unproven = torch.maximum(key, stop)
        cutoffs.append(torch.minimum(key, stop))
        ks.append(k)
    return cutoffs, torch.cat(ks) if k.ndim else k


def _join_below(rounds: Rounds, cutoffs: list[Tensor]) -> tuple[Tensor, Tensor]:
    """Going down, join each pick that is below its host's cutoff; it then shares that cutoff and cluster.

    Clusters are numbered through all levels. Return the cluster of each leaf, and each one's last merge.
    """
    levels = [len(key) for key in rounds.keys]
    last_merge = cutoffs[0].new_full((sum(levels),), LIGHTEST)
    last_merge[:1].fill_(NO_EDGE)  # the dummy for all that do not join
    nodes = torch.arange(sum(levels), dtype=torch.int32, device=last_merge.device).split(levels)
    cluster, cutoff = nodes[-1], cutoffs[-1]
    for level in reversed(range(len(rounds.hosts))):
        host, key = rounds.hosts[level], rounds.keys[level]
        cutoff = cutoff.index_select(0, host)
        joins = key < cutoff
        joined = cluster.index_select(0, host).mul_(joins)  # hosts are numbered above any node of this level
        cluster = torch.maximum(joined, nodes[level])
        scatter_max_(last_merge, joined, key)
        if level:
            cutoff = torch.where(joins, cutoff, cutoffs[level])
    last_merge[:1].fill_(LIGHTEST)
    return cluster, last_merge
