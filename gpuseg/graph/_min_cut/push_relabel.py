"""The first phase of push-relabel (Goldberg and Tarjan 1988), in synchronous rounds between exact searches.

Excess moves towards deficits until none that is left has a path to one. Only a search decides that, so the
schedules here change how long it takes, and never the result.
"""

import torch
from torch import Tensor

from gpuseg.graph._min_cut.distances import distances_to_deficits
from gpuseg.graph._min_cut.network import FAR, Network, relabel_and_push_

FIRST_HORIZON = 8
# Costs on the CPU, in units of one node's share of a round.
ROUND_COST = 1500  # of a round's calls, however few its nodes
LAYER_BUDGET = 500  # what rounds may spend for each layer of the search before them
NODE_BUDGET = 1.0  # and for each node of the network


def drain_(network: Network) -> Tensor:
    """Push all the excess that can be absorbed. Return which (N,) nodes still have a path to a deficit."""
    schedule = drain_active_nodes_ if network.excess.device.type == "cpu" else drain_all_nodes_
    with torch.inference_mode():  # thousands of small calls, each cheaper without autograd's records
        height = schedule(network)
    return height < FAR


def drain_active_nodes_(network: Network) -> Tensor:
    """Drain by rounds on a list of the nodes with excess, for the CPU. Return the final heights.

    Most excess far from a deficit is never needed, as nearer excess fills the deficit or the arcs to it. So only
    nodes within a horizon take part, and the horizon doubles with every search.
    """
    horizon = FIRST_HORIZON
    last_seen = torch.empty_like(network.excess)
    while True:
        height, layers, complete = distances_to_deficits(network, horizon, layers_per_check=4)
        active = _has_excess(network.excess, height, layers).nonzero().view(-1).int()
        if complete and not len(active):
            return height
        budget = NODE_BUDGET * len(height) + LAYER_BUDGET * layers
        while len(active) and budget > 0:
            budget -= ROUND_COST + len(active)
            touched = torch.cat([active, relabel_and_push_(network, height, active)])
            keep = _has_excess(network.excess.index_select(0, touched), height.index_select(0, touched), layers)
            order = torch.arange(len(touched), dtype=torch.int32, device=touched.device)
            keep &= last_seen.scatter_(0, touched.long(), order).index_select(0, touched) == order  # each node once
            active = touched.index_select(0, keep.nonzero().view(-1))
        horizon = min(2 * horizon, FAR)


def drain_all_nodes_(network: Network) -> Tensor:
    """Drain by rounds on every node, for a GPU, which the host then waits for only in searches."""
    nodes = torch.arange(network.pixels.start, network.pixels.stop, dtype=torch.int32, device=network.excess.device)
    while True:
        height, layers, _ = distances_to_deficits(network, FAR, layers_per_check=32)
        if not _has_excess(network.excess, height, layers).any():
            return height
        for _ in range(layers):
            relabel_and_push_(network, height, nodes)


def _has_excess(excess: Tensor, height: Tensor, highest: int) -> Tensor:
    """Return where there is excess at a height of at most `highest`."""
    return (min(highest + 1, FAR) - height).clamp_max_(excess).clamp_min_(0).bool()
