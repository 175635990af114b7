"""Minimum cuts of grids against SciPy's Dinic and PyMaxflow's Boykov-Kolmogorov. Times include building the graph."""

from functools import partial

import numpy as np
import torch

from benchmarks import data
from benchmarks.counters import count
from gpuseg._core.neighbours import OFFSETS
from gpuseg.graph import grid_min_cut

CERTAIN = 10**6


def offsets_of(links):
    return OFFSETS[links.ndim - 1][2 * len(links)]


def scipy_cut(source, sink, links, reverse_links=None):
    """Return the smallest source side of one grid, and the value of its maximum flow."""
    from scipy.sparse import csgraph, csr_array

    pixel = torch.arange(source.numel()).view(source.shape)
    start, end = source.numel(), source.numel() + 1
    arcs = [(torch.full_like(pixel, start), pixel, source), (pixel, torch.full_like(pixel, end), sink)]
    reverse_links = links if reverse_links is None else reverse_links
    for offset, forward, backward in zip(offsets_of(links), links, reverse_links, strict=True):
        here = tuple(slice(move < 0, -1 if move > 0 else None) for move in offset)
        there = tuple(slice(move > 0, -1 if move < 0 else None) for move in offset)
        arcs += [(pixel[here], pixel[there], forward[here]), (pixel[there], pixel[here], backward[here])]
    tails, heads, capacities = (torch.cat([arc[part].flatten() for arc in arcs]).int().numpy() for part in range(3))
    network = csr_array((capacities, (tails, heads)), shape=(end + 1, end + 1))
    flow = csgraph.maximum_flow(network, start, end)
    reached = csgraph.breadth_first_order(network > flow.flow, start, return_predecessors=False)
    return torch.isin(pixel, torch.from_numpy(reached)), int(flow.flow_value)


def pymaxflow_value(source, sink, links):
    import maxflow

    network = maxflow.Graph[int]()
    pixels = network.add_grid_nodes(source.shape)
    for offset, plane in zip(offsets_of(links), links, strict=True):
        neighbour = np.zeros((3,) * source.ndim)
        neighbour[tuple(1 + move for move in offset)] = 1
        network.add_grid_edges(pixels, plane.numpy(), neighbour, symmetric=True)
    network.add_grid_tedges(pixels, source.numpy(), sink.numpy())
    return network.maxflow()


def noise(batch, side):
    planes = torch.randint(100, (batch, 6, side, side), generator=torch.Generator().manual_seed(0))
    return planes[:, 0], planes[:, 1], planes[:, 2:] // 4


def light_from_dark(images):
    """Return a threshold at each image's mean, smoothed by links that are weak across edges, as in GrabCut."""
    pixels = images.float()
    brightness = pixels.mean(1) - pixels.mean((1, 2, 3))[:, None, None]
    steps = [pixels - pixels.roll((-down, -right), (2, 3)) for down, right in OFFSETS[2][8]]
    contrast = torch.stack(steps, 1).square().sum(2)
    links = 3200 * torch.exp(-contrast / (2 * contrast.mean((1, 2, 3), keepdim=True)))
    return (8 * brightness).clamp_min(0).long(), (-8 * brightness).clamp_min(0).long(), links.long()


def hard_problems(side):
    """Return single grids whose flow has far to go, by name."""
    source, sink, links = (part[0] for part in noise(1, side))
    near, far = torch.zeros(2, side, side, dtype=torch.int64)
    near[side // 8 : side // 4, side // 8 : side // 4] = far[side // 2 : -side // 4, side // 2 : -side // 4] = CERTAIN
    left, right = torch.zeros(2, side, side, dtype=torch.int64)
    left[:, 0] = right[:, -1] = CERTAIN

    turns = side // 4  # one path through every pixel of a smaller grid
    snake = torch.zeros(2, turns, turns, dtype=torch.int64)
    snake[0] = 50 + links[0, :turns, :turns]
    snake[1, ::2, -1] = snake[1, 1::2, 0] = 99
    head, tail = torch.zeros_like(snake)
    head[0, 0] = tail[-1, 0] = CERTAIN
    return {
        "Random capacities": (source, sink, links),
        "Weak random terminals, strong links": (source // 10, sink // 10, 40 * links),
        "Two seeds, random links": (near, far, links),
        "Two seeds, uniform links": (near, far, torch.full_like(links, 7)),
        "Side to side, random links": (left, right, links),
        f"A snake of {turns**2:,} pixels": (head, tail, snake),
    }


def against_peers(bench, name, problem):
    ours = partial(grid_min_cut, *(part.to(bench.device) for part in problem))
    if bench.has("scipy", case := f"{name}, SciPy"):
        bench.versus(case, ours, partial(scipy_cut, *problem), repeats=1)
    if bench.has("maxflow", case := f"{name}, PyMaxflow"):
        bench.versus(case, ours, partial(pymaxflow_value, *problem), repeats=1)


def run(bench):
    side = 32 if bench.quick else 192
    images = data.photographs(8)[..., :48, :64] if bench.quick else data.photographs(8)
    photographs = light_from_dark(images)
    problems = {"A photograph": tuple(part[0] for part in photographs), **hard_problems(side)}
    bench.table(f"Minimum cut: a photograph, and hard grids of {side}²")
    for name, problem in problems.items():
        against_peers(bench, name, problem)

    if bench.has("scipy", case := "The same value and source side as SciPy"):
        same = 0
        for problem in (checked := hard_problems(side // 2)).values():
            ours, (expected_side, value) = grid_min_cut(*(p.to(bench.device) for p in problem)), scipy_cut(*problem)
            same += ours.source_side.cpu().equal(expected_side) and ours.value.item() == value
        bench.row(case, 100 * same / len(checked), "%", at_least=100, detail=f"{same} of {len(checked)} grids")

    batch = [part.to(bench.device) for part in noise(8, side // 2)]
    one, eight = (count(partial(grid_min_cut, *(part[:items] for part in batch)), bench.device) for items in (1, 8))
    detail = f"{eight.operations:,} against {one.operations:,}; {eight.waits:,} host waits against {one.waits:,}"
    bench.row(
        "Operations for 8 random grids over one", eight.operations / one.operations, "x", at_most=2, detail=detail
    )


def compare(bench):
    """Yield each case's name, and whether the device gave the CPU's result."""
    on_cuda = bench.device.type == "cuda"
    images = data.photographs(2) if on_cuda else data.photographs(2)[..., :48, :64]
    for name, problem in {"Photographs": light_from_dark(images), **hard_problems(128 if on_cuda else 24)}.items():
        side, value = grid_min_cut(*(part.to(bench.device) for part in problem))
        expected = grid_min_cut(*problem)
        same = side.cpu().equal(expected.source_side) and value.cpu().equal(expected.value)
        yield f"Minimum cut, {name.lower()}", same
