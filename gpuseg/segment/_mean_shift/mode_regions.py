"""From the mode of each pixel to regions. Colours and positions are whole numbers, so every sum is exact."""

from typing import NamedTuple

import torch
from torch import Tensor

from gpuseg._core.neighbours import Offsets, neighbour_slices
from gpuseg.graph._inputs import MAX_NODES
from gpuseg.graph._keyed import EdgeList
from gpuseg.graph._min_size import merge_small
from gpuseg.graph._rounds import components
from gpuseg.ops.constants import table
from gpuseg.ops.graph import keys
from gpuseg.ops.graph.grid import steps_of
from gpuseg.ops.reduce.numbering import number_by_first
from gpuseg.regions._adjacency import border_pixels

# In bandwidths. Chains of single pixels leak through soft edges, so their gap is the narrower one.
MODE_GAP = 0.25  # between the colours of modes that count as one
MEAN_GAP = 0.75  # between the mean colours of touching regions that count as one
LEAPS = (2, 4)  # pixels along each axis, by which a cluster crosses thin lines and specks


def group_modes(modes: Tensor, mask: Tensor | None, neighbours: Offsets, bandwidth: float) -> Tensor:
    """Join nearby pixels whose (B, dims + C, *size) modes are close, and return (B, *size) labels."""
    batch, _, *size = modes.shape
    dims = len(size)
    leaps = [tuple(leap * (axis == other) for other in range(dims)) for leap in LEAPS for axis in range(dims)]
    offsets = (*neighbours, *leaps)
    links = torch.zeros(len(offsets), batch, *size, dtype=torch.bool, device=modes.device)
    for link, (here, there) in zip(links, map(neighbour_slices, offsets), strict=True):
        squares = (modes[here] - modes[there]).square_()
        close = (squares[:, :dims].sum(1) <= bandwidth**2) & (squares[:, dims:].sum(1) <= (MODE_GAP * bandwidth) ** 2)
        link[here] = close if mask is None else close & mask[here] & mask[there]
    u, v = _linked_pixels(links, offsets)
    graph = EdgeList(u, v, keys.pack(torch.zeros_like(u, dtype=torch.float32)), links[0].numel())
    inside = None if mask is None else mask.flatten(1)
    return number_by_first(components(graph).view(batch, -1), graph.num_nodes, inside).view(batch, *size)


def merge_regions(labels: Tensor, colors: Tensor, connectivity: int, min_size: int, bandwidth: float) -> Tensor:
    """Merge the regions of (B, *size) labels that are small, then those that are alike in (B, C, *size) colours."""
    flat = labels.flatten(1)
    inside, counts = flat >= 0, flat.amax(1, keepdim=True) + 1
    region = (flat + (counts.cumsum(0) - counts + 1)).mul_(inside).flatten()  # through the batch; 0 if masked
    count = int(counts.sum()) + 2  # `merge_small` numbers from 1
    values = colors.movedim(1, -1).flatten(0, -2).long()
    regions = _Regions(torch.ones_like(region), values, *border_pixels(labels, connectivity)).merged(region, count)

    label = torch.arange(count, dtype=torch.int32, device=labels.device)
    if min_size > 1:
        label = merge_small(regions.graph(), label, regions.area.int(), min(min_size, MAX_NODES))
        regions = regions.merged(label, count)
    while (joined := _join_nearest(regions.graph(), MEAN_GAP * bandwidth)) is not None:
        label, regions = joined.index_select(0, label), regions.merged(joined, count)
    return number_by_first(label.index_select(0, region).view(flat.shape), count, inside).view(labels.shape)


class _Regions(NamedTuple):
    """The regions of a whole batch. A number may be unused."""

    area: Tensor  # (R,) int64
    color_sums: Tensor  # (R, C) int64
    u: Tensor  # (E,) integers, the pairs that touch
    v: Tensor

    def merged(self, label: Tensor, count: int) -> "_Regions":
        """Join regions by (R,) `label`, below `count`. Each pair that touches is then listed once, in order."""
        label = label.long()
        u, v = label.index_select(0, self.u), label.index_select(0, self.v)
        pairs = (u.minimum(v) * count + u.maximum(v))[u != v].unique()
        area = self.area.new_zeros(count).index_add_(0, label, self.area)
        sums = self.color_sums.new_zeros(count, self.color_sums.shape[1]).index_add_(0, label, self.color_sums)
        return _Regions(area, sums, (pairs // count).int(), (pairs % count).int())

    def graph(self) -> EdgeList:
        """Weigh each pair by the squared distance of its rounded mean colours."""
        means = (self.color_sums.double() / self.area.clamp(min=1)[:, None]).add_(0.5).floor_()
        squares = means.index_select(0, self.u).sub_(means.index_select(0, self.v)).square_().sum(1)
        return EdgeList(self.u, self.v, keys.pack(squares.float()), len(self.area))


def _join_nearest(graph: EdgeList, gap: float) -> Tensor | None:
    """Join each node to its nearest neighbour within `gap`, by squared weights. None if no node has one."""
    graph = graph.select(keys.weight_of(graph.key) <= gap**2)
    if not graph.num_edges:
        return None
    best = graph.lightest(None, graph.num_nodes)
    is_picked = (best.index_select(0, graph.u) == graph.key) | (best.index_select(0, graph.v) == graph.key)
    return components(graph.select(is_picked))


def _linked_pixels(links: Tensor, offsets: Offsets) -> tuple[Tensor, Tensor]:
    """List (len(offsets), B, *size) bool links by their two int32 pixels, numbered through the batch."""
    direction, u = links.flatten(1).nonzero().int().unbind(1)
    steps = table(steps_of(offsets, tuple(links.shape[2:])), torch.int32, links.device)
    return u.contiguous(), u + steps.index_select(0, direction)
