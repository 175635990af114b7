"""A flow network on a pixel grid, and one synchronous round of push-relabel on it.

Nodes are the pixels in raster order through the whole batch, between margins of nodes with no capacity, so that
every pixel has a neighbour at every step. All numbers are int32, whose sums are the same in any order.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from gpuseg._core.neighbours import Offsets, clear_off_grid_
from gpuseg.ops.constants import table
from gpuseg.ops.graph.grid import steps_of

FAR = 2**25  # the height of a node with no known path to a deficit
ARC_BITS = 5  # a height and one of up to 26 arcs share an int32


class Network(NamedTuple):
    """N nodes with A arcs each. Arcs a and a + A / 2 point opposite ways."""

    excess: Tensor  # (N,) what a node has to pass on; if negative, the deficit that it can absorb
    residual: Tensor  # (A, N) what each arc can still carry
    steps: tuple[int, ...]  # arc a leads from node n to node n + steps[a]
    pixels: slice  # the nodes between the margins
    # (3, A) added to a node, these give an arc's head, and the flat places of the arc and its reverse in `residual`
    shifts: Tensor


def grid_network(excess: Tensor, forward: Tensor, backward: Tensor, offsets: Offsets) -> Network:
    """Lay out a (B, *size) excess, and (B, K, *size) capacities to and from the neighbour at each offset."""
    steps = steps_of(offsets, tuple(excess.shape[1:]))
    margin = max(1, *map(abs, steps))
    pixels = slice(margin, margin + excess.numel())
    count = 8 * max(margin, -(-(pixels.stop + margin) // 8))  # as `distances.py` packs them
    residual = torch.zeros(2, len(steps), count, dtype=torch.int32, device=excess.device)
    for arc, (offset, step) in enumerate(zip(offsets, steps, strict=True)):
        tails = residual[0, arc, pixels]
        heads = residual[1, arc, pixels.start + step : pixels.stop + step]
        for nodes, capacity in (tails, forward), (heads, backward):
            clear_off_grid_(nodes.view(excess.shape).copy_(capacity[:, arc]), offset)

    steps += tuple(-step for step in steps)
    arcs = range(len(steps))
    places = tuple(arc * count for arc in arcs)
    reverse_places = tuple(places[arc - len(offsets)] + steps[arc] for arc in arcs)
    shifts = table((steps, places, reverse_places), torch.int32, excess.device)
    padded = torch.nn.functional.pad(excess.flatten().int(), (margin, count - pixels.stop))
    return Network(padded, residual.flatten(0, 1), steps, pixels, shifts)


def relabel_and_push_(network: Network, height: Tensor, nodes: Tensor) -> Tensor:
    """Lift each of the distinct (n,) `nodes` just above its lowest open neighbour, and push its excess there.

    A node with a deficit stays at height 0. Returns the (n,) neighbours.
    """
    residual, shifts, places = network.residual.view(-1), network.shifts, nodes.long()
    heads, arcs = (shifts[:2, :, None] + nodes).flatten(1)  # (A * n,) each
    # A shifted sign bit selects several times faster on the CPU than `where` does.
    closed = residual.index_select(0, arcs).sub_(1).bitwise_right_shift_(31).bitwise_and_(FAR)
    heights = height.index_select(0, heads).bitwise_or_(closed).view(len(network.steps), -1)
    numbers = table(tuple(range(len(network.steps))), torch.int32, nodes.device)
    lowest = torch.add(numbers[:, None], heights, alpha=2**ARC_BITS, out=heights).amin(0)

    excess = network.excess.index_select(0, nodes)
    lifted = (lowest >> ARC_BITS).add_(1).clamp_max_(FAR).mul_(excess >= 0)
    height.scatter_(0, places, lifted)

    choice = lowest.bitwise_and_(2**ARC_BITS - 1)
    head, arc, reverse_arc = (shift.index_select(0, choice).add_(nodes) for shift in shifts)
    downhill = height.index_select(0, head).sub_(lifted).bitwise_right_shift_(31)  # unless the head has risen too
    flow = residual.index_select(0, arc).clamp_max_(excess).bitwise_and_(downhill)
    residual.index_add_(0, arc, flow, alpha=-1).index_add_(0, reverse_arc, flow)
    network.excess.scatter_(0, places, excess.sub_(flow)).index_add_(0, head, flow)
    return head
