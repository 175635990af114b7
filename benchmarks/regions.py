"""Region tools against SciPy and scikit-image, and their memory as regions and pixels grow."""

from functools import partial

import numpy as np
import torch

from benchmarks.fusion import saving
from gpuseg import regions, segment
from gpuseg.ops.reduce.pixel_sums import sum_by_sorting, sum_floats
from tests.support import data
from tests.support.counters import count, kernel_path


def against_scipy(bench, images, labels):
    from scipy import ndimage

    def each_channel(measure):
        return [[measure(c, one, np.arange(one.max() + 1)) for c in image] for image, one in arrays]

    arrays = list(zip(images.numpy(), labels.numpy(), strict=True))
    moved = images.to(bench.device), labels.to(bench.device)
    cases = {
        f'pool "{reduce}", ndimage.{peer.__name__}': (partial(regions.pool, *moved, reduce), peer)
        for reduce, peer in [("mean", ndimage.mean), ("std", ndimage.standard_deviation), ("max", ndimage.maximum)]
    }
    cases["histograms, ndimage.histogram"] = (
        partial(regions.histograms, *moved),
        lambda channel, one, index: ndimage.histogram(channel, 0, 1, 16, one, index),
    )
    for case, (ours, peer) in cases.items():
        bench.versus(case, ours, partial(each_channel, peer), items=len(images))


def against_skimage(bench, images, labels):
    from skimage import graph, measure, segmentation

    maps, moved = labels.numpy(), labels.to(bench.device)
    table = partial(measure.regionprops_table, properties=("area", "centroid", "bbox"))
    for case, ours, peer in [
        ("properties, regionprops_table", regions.properties, lambda one: table(one + 1)),
        ("adjacency, graph.RAG", regions.adjacency, graph.RAG),
        ("connected_components, measure.label", regions.connected_components, partial(measure.label, connectivity=1)),
        ("relabel, relabel_sequential", regions.relabel, segmentation.relabel_sequential),
    ]:
        bench.versus(case, partial(ours, moved), lambda peer=peer: list(map(peer, maps)), items=len(images))


def without_peers(bench, images, labels):
    images, labels = images.to(bench.device), labels.to(bench.device)
    for case, function in {
        "paint": partial(regions.paint, regions.pool(images, labels), labels),
        "resize to 14 x 14": partial(regions.resize, labels, (14, 14)),
        "merge_small to 500 pixels": partial(regions.merge_small, labels, 500, images),
        "snap a mask of 1/16 scale": partial(regions.snap, images[:, 0, ::16, ::16] > 0.5, labels),
    }.items():
        bench.row(case, 1000 * bench.seconds(function)[0] / len(images), " ms")


def kernels(bench, images, labels):
    """The sums of `pool`, against the sorting that PyTorch needs on CUDA. A sort counts as one pass over its keys."""
    cases = [(images, labels)]
    for side in (32,) if bench.quick else (112, 56):
        features = torch.randn(2, 8 if bench.quick else 256, side, side, generator=torch.Generator().manual_seed(0))
        cases.append((features, segment.slic(data.resized(data.photographs(2), (side, side)))))
    for values, index in cases:
        given = values.flatten(2).to(bench.device), index.flatten(1).to(bench.device), int(index.max()) + 1
        case = f"Sums of {values.shape[1]} channels at {values.shape[3]}x{values.shape[2]}, {given[2]:,} regions"
        saving(bench, case, partial(sum_floats, *given), plain=partial(sum_by_sorting, *given))


def memory(bench):
    """Peak tensor memory per pixel, on square regions. A one-hot tensor would take a byte or more for each region."""

    def per_pixel(function, side, cell):
        steps = torch.arange(side, device=bench.device) // cell
        labels, image = steps[:, None] * (side // cell) + steps, data.mosaic(side, side).to(bench.device) / 255
        return count(partial(function, image, labels), bench.device).peak_bytes / side**2

    side = 128 if bench.quick else 512
    bench.table("Region tools: peak bytes per pixel")
    for name, function in {
        "pool": regions.pool,
        "histograms": regions.histograms,
        "properties": lambda image, labels: regions.properties(labels),
        "adjacency": lambda image, labels: regions.adjacency(labels, image),
        "resize": lambda image, labels: regions.resize(labels, (14, 14)),
        "merge_small": lambda image, labels: regions.merge_small(labels, 100, image),
        "snap": lambda image, labels: regions.snap(labels[::4, ::4], labels),
    }.items():
        few, many, larger, each = (
            per_pixel(function, *shape) for shape in [(side, side // 4), (side, 8), (2 * side, 8), (side, 1)]
        )
        detail = f"{few:.0f} with 16 regions, {many:.0f} with {(side // 8) ** 2:,}, {each:.0f} with one for each pixel"
        bench.row(f"{name}: 4 times the pixels and regions", larger / many, "x", at_most=1.1, detail=detail)


def run(bench):
    images = data.photographs(1 if bench.quick else 4) / 255
    labels = segment.felzenszwalb(images, k=50)
    bench.table(f"Region tools, on photographs of about {regions.count_rows(labels).float().mean():.0f} regions")
    if bench.has("scipy", "pool and histograms, SciPy"):
        against_scipy(bench, images, labels)
    if bench.has("skimage", "properties and adjacency, scikit-image"):
        against_skimage(bench, images, labels)
    without_peers(bench, images, labels)
    if bench.has("triton", "Kernel path"):
        kernels(bench, images, labels)
    memory(bench)


def compare(bench):
    """Yield each case's name, and whether the device gave the CPU's result."""
    images = data.photographs(2)[..., :120, :160] / 255
    labels = segment.felzenszwalb(images, k=50)
    for name, function, tolerance in [
        ("pool", lambda x, y: regions.paint(regions.pool(x, y, "std"), y), 1e-6),
        ("histograms", lambda x, y: regions.histograms(x, y, "gradient"), 1e-6),
        ("properties", lambda x, y: regions.properties(y).centroid, 0),
        ("adjacency", lambda x, y: regions.adjacency(y, x).strength, 1e-6),
        ("resize", lambda x, y: regions.resize(y, (14, 14)), 0),
        ("merge_small", lambda x, y: regions.merge_small(y, 200), 0),
        ("snap", lambda x, y: regions.snap(y[:, ::9, ::9], y), 0),
    ]:
        difference = function(images.to(bench.device), labels.to(bench.device)).cpu() - function(images, labels)
        yield f"Regions, {name}", bool(difference.abs().max() <= tolerance)
    expected = regions.pool(images, labels)
    with kernel_path(bench.device):
        first, again = (regions.pool(images.to(bench.device), labels.to(bench.device)).cpu() for _ in range(2))
    yield "Regions, pool with kernels, twice", first.equal(again) and first.allclose(expected, rtol=1e-6, atol=0)
