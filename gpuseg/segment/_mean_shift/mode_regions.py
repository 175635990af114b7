"""From the mode of each pixel to regions. Colours and positions are whole numbers, so every sum is exact."""

import torch
from torch import Tensor

from gpuseg._core.neighbours import Offsets, neighbour_slices
from gpuseg.graph.internal import EdgeList, RegionGraph, components
from gpuseg.ops.graph import edges, keys
from gpuseg.ops.graph.grid import linked_pixels
from gpuseg.ops.reduce.numbering import number_by_first, through_batch
from gpuseg.regions.internal import region_graph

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
    u, v = linked_pixels(links, offsets, torch.int32)
    cluster = components(u, v, links[0].numel())
    inside = None if mask is None else mask.flatten(1)
    return number_by_first(cluster.view(batch, -1), len(cluster), inside).view(batch, *size)


def merge_regions(labels: Tensor, colors: Tensor, connectivity: int, min_size: int, bandwidth: float) -> Tensor:
    """Merge the regions of (B, *size) labels that are small, then those that are alike in (B, C, *size) colours."""
    region, count = through_batch(labels, int(labels.amax()) + 1)
    graph = region_graph(labels, region, count, connectivity, colors.movedim(1, 0).flatten(1).long())

    label = torch.arange(count, dtype=torch.int32, device=labels.device)
    if min_size > 1:
        label = graph.join_small(_color_gaps(graph), min_size)
        graph = graph.merged(label).simplified()
    while (joined := _join_nearest(graph.edges.weighted(_color_gaps(graph)), MEAN_GAP * bandwidth)) is not None:
        label, graph = joined.index_select(0, label), graph.merged(joined).simplified()
    merged = label.index_select(0, region.flatten()).view_as(region)
    return number_by_first(merged, count, labels.flatten(1) >= 0).view(labels.shape)


def _color_gaps(graph: RegionGraph) -> Tensor:
    """Return the squared distance between the rounded mean colours across each edge."""
    return graph.squared_distances(graph.means().add_(0.5).floor_())


def _join_nearest(graph: EdgeList, gap: float) -> Tensor | None:
    """Join each node to its nearest neighbour within `gap`, by squared weights. None if no node has one."""
    graph = graph.select(keys.weight_of(graph.key) <= gap**2)
    if not graph.num_edges:
        return None
    best = graph.lightest(None, graph.num_nodes)
    is_picked = (best.index_select(0, graph.u) == graph.key) | (best.index_select(0, graph.v) == graph.key)
    u, v = edges.select(is_picked, graph.u, graph.v)
    return components(u, v, graph.num_nodes)
