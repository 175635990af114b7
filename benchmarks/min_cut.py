"""Minimum cuts of grids against SciPy's Dinic and PyMaxflow's Boykov-Kolmogorov. Times include building the graph."""

from functools import partial

import numpy as np
import torch

from gpuseg._core.neighbours import OFFSETS
from gpuseg.graph import grid_min_cut
from tests.support import data
from tests.support.counters import count
from tests.support.cuts import hard_problems, noise, offsets_of, scipy_cut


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


def light_from_dark(images):
    """Return a threshold at each image's mean, smoothed by links that are weak across edges, as in GrabCut."""
    pixels = images.float()
    brightness = pixels.mean(1) - pixels.mean((1, 2, 3))[:, None, None]
    steps = [pixels - pixels.roll((-down, -right), (2, 3)) for down, right in OFFSETS[2][8]]
    contrast = torch.stack(steps, 1).square().sum(2)
    links = 3200 * torch.exp(-contrast / (2 * contrast.mean((1, 2, 3), keepdim=True)))
    return (8 * brightness).clamp_min(0).long(), (-8 * brightness).clamp_min(0).long(), links.long()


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
