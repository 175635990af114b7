"""The later passes of Felzenszwalb-Huttenlocher merging, which make every test of the sequential algorithm.

A pass speculates that all merges are Kruskal's, and keeps those that no refusal precedes. A cluster that
has refused an edge is final, since later edges are heavier, and leaves the graph before the next pass.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from gpuseg.graph._felzenszwalb.states import ClusterStates
from gpuseg.graph._keyed import EdgeList
from gpuseg.graph._rounds import merge_tree, run_rounds
from gpuseg.ops.graph import pointers, trees
from gpuseg.ops.graph.keys import LIGHTEST, weight_of
from gpuseg.ops.reduce.extremes import scatter_max_, scatter_min_
from gpuseg.ops.reduce.numbering import number_kept

ROUNDS = 2  # in a pass; refusals undo nearly all that further rounds would find


def exact_passes(graph: EdgeList, clusters: ClusterStates) -> Tensor:
    """Finish the merging of a graph whose node 0 has no edge. Return each node's region, as its lowest node."""
    name = torch.arange(graph.num_nodes, dtype=torch.int32, device=graph.key.device)
    merged_into, passes = name.clone(), 0
    while graph.num_edges:
        cluster, clusters, is_live = _run_pass(graph, clusters)
        lowest = scatter_min_(torch.full_like(clusters.size, len(merged_into)), cluster, name)
        merged_into.scatter_(0, name, lowest.index_select(0, cluster))

        number, rows = number_kept(is_live)
        clusters, name, edges_before = clusters.take(rows), lowest.index_select(0, rows), graph.num_edges
        graph = graph.contract(number.index_select(0, cluster), len(rows)).thinned()
        if 8 * graph.num_edges > 7 * edges_before:
            graph = _from_first_acceptable(graph, clusters.limit)
        passes += 1
    return pointers.roots(merged_into, passes)


def _run_pass(graph: EdgeList, leaves: ClusterStates) -> tuple[Tensor, ClusterStates, Tensor]:
    """Return each node's new cluster, the states of all, and a mask of those that may merge again."""
    parent, key, levels = merge_tree(run_rounds(graph, ROUNDS))
    weight, whole_size = weight_of(key), trees.sum_upwards(leaves.size, parent, levels)
    k = trees.copy_upwards(leaves.k, parent, levels) if leaves.k.ndim else leaves.k
    leaf_limit = pad(leaves.limit, (0, len(key) - levels[0]), value=torch.inf)
    has_parent = parent < len(parent) - 1

    # Make every test as if all earlier ones had passed. A node then stops at its own first refusal, or at
    # its first child that stops, since that child never becomes what the tree says.
    children = _by_parent_then_weight(has_parent.nonzero().view(-1), parent, key)
    refusal = trees.stop_at_refusals(key * (weight > leaf_limit), children, parent, key, weight, whole_size, k)
    refusal[-1:].fill_(LIGHTEST)  # the last node is a dummy
    stop = trees.stop_upwards(refusal, parent, key, levels)

    # Keep the merges before each stop.
    joins = (key < stop.index_select(0, parent)).logical_and_(has_parent)
    node = torch.arange(len(key), dtype=torch.int32, device=key.device)
    cluster = pointers.roots(torch.where(joins, parent, node), len(levels) - 2)[: levels[0]]
    size = torch.zeros_like(whole_size).scatter_add_(0, cluster, leaves.size)
    merge_weight = (weight * joins).view(torch.int32)
    last_merge = scatter_max_(merge_weight.clone(), parent, merge_weight).view(torch.float32)
    limit = torch.where(leaf_limit < torch.inf, leaf_limit, last_merge.add_(k / size))

    is_live = torch.minimum(key, stop) < refusal  # its next edge comes before any that it refuses
    return cluster, ClusterStates(size, limit, k), is_live.logical_and_(size)


def _by_parent_then_weight(nodes: Tensor, parent: Tensor, key: Tensor) -> Tensor:
    return nodes.index_select(0, (key >> 32).add_(parent, alpha=2**31).index_select(0, nodes).argsort())


def _from_first_acceptable(graph: EdgeList, limit: Tensor) -> EdgeList:
    """Drop the edges before the first one within both its limits: all are refused, since nothing changes.

    Without this, a chain of refusals that each uncover the next would take a pass for every link.
    """
    limit = torch.minimum(limit.index_select(0, graph.u), limit.index_select(0, graph.v))
    first = (graph.key * (weight_of(graph.key) <= limit)).min()
    return graph.select(graph.key >= first)
