"""The watershed against scikit-image's, on photographs' gradients."""

from functools import partial

import torch

import gpuseg
from gpuseg import features, metrics
from gpuseg.ops.image.blur import gaussian_blur
from gpuseg.segment import watershed
from gpuseg.segment.internal import gradient_watershed
from tests.support import data
from tests.support.counters import count, kernel_path
from tests.support.watershed import sequential_watershed

SIGMA = 2  # of the blur before the gradient
GAP = 40  # between markers


def gradients(images, sigma=SIGMA):
    """Return the (B, 1, H, W) Sobel magnitude of blurred grey images."""
    grey = gaussian_blur(features.stack(images, "gray").contiguous(), (sigma, sigma))
    return features.stack(grey, "gradient", value_range=(0, 1))[:, -1:].contiguous()


def grid_markers(elevation, gap=GAP):
    markers = torch.full_like(elevation[:, 0], -1, dtype=torch.int64)
    points = markers[:, gap // 2 :: gap, gap // 2 :: gap]
    points.copy_(torch.arange(points[0].numel()).view_as(points[0]))
    return markers


def skimage_on(elevation, markers):
    from skimage.segmentation import watershed as peer

    seeds = [None] * len(elevation) if markers is None else (markers + 1).int().numpy()
    return lambda: [peer(array, own) for array, own in zip(elevation[:, 0].numpy(), seeds, strict=True)]


def ours_on(elevation, markers, device):
    return partial(watershed, elevation.to(device), None if markers is None else markers.to(device))


def cases(images):
    """Yield each case's name, elevation and markers."""
    for sigma, name in [(SIGMA, f"σ = {SIGMA}"), (0, "no blur")]:
        elevation = gradients(images, sigma)
        yield f"{name}, from minima", elevation, None
        yield f"{name}, a marker every {GAP} pixels", elevation, grid_markers(elevation)


def against_skimage(bench, images):
    if not bench.has("skimage", "scikit-image"):
        return
    for name, elevation, markers in cases(images):
        ours, theirs = ours_on(elevation, markers, bench.device), skimage_on(elevation, markers)
        labels, expected = ours().cpu(), torch.stack([torch.from_numpy(one) for one in theirs()]).long() - 1
        # Without markers the numbers differ, so each basin stands for the peer's that it overlaps most.
        same = metrics.achievable_accuracy(labels, expected) if markers is None else labels == expected
        bench.row(f"scikit-image's pixels, {name}", 100 * float(same.float().mean()), "%", at_least=99.5)
        bench.versus(f"Batch {len(images)}, {name}", ours, theirs, at_least=2, items=len(images))
        one = elevation[:1], None if markers is None else markers[:1]
        bench.versus(f"One image, {name}", ours_on(*one, bench.device), skimage_on(*one))


def against_definition(bench, images):
    elevation = (gradients(images[:4], 1)[..., :40, :60] * 64).byte()  # few levels, and so many plateaus
    same = [
        labels.tolist() == sequential_watershed(elevation[item, 0].numpy(), seeds).tolist()
        for markers in (None, grid_markers(elevation, 12))
        for item, labels in enumerate(ours_on(elevation, markers, bench.device)())
        for seeds in [None if markers is None else markers[item].numpy()]
    ]
    bench.row("Equal to the sequential definition", 100 * sum(same) / len(same), "%", at_least=100)


def counts(bench, images):
    elevation = gradients(images)
    for name, markers in [("from minima", None), ("from markers", grid_markers(elevation))]:
        for size in (len(images), 1):
            call = ours_on(elevation[:size], None if markers is None else markers[:size], bench.device)
            found = count(call, bench.device)
            detail = f"{found.waits} host waits, {found.peak_bytes / elevation[:size].numel():.0f} bytes a pixel"
            bench.row(f"Launches, batch {size}, {name}", found.launches, detail=detail)


def defaults(bench):
    """The defaults were chosen on photographs at even places."""
    if not data.BSDS.is_dir() or bench.quick:
        bench.say("| Covering of `--method watershed` | not run | | it needs BSDS500 and a full run |")
        return
    for start, name in enumerate(("tuning half", "other half")):
        labels = gradient_watershed([image.to(bench.device) for image in data.originals()[start::2]])
        scores = [
            (float(metrics.covering(one.cpu(), *truths)), int(one.max()) + 1)
            for one, truths in zip(labels, data.annotations()[start::2], strict=True)
        ]
        covering, basins = torch.tensor(scores).mean(0).tolist()
        bench.row(f"Covering of `--method watershed`, {name}", covering, detail=f"{basins:.0f} basins an image")


def run(bench):
    images = data.photographs(2)[..., :80, :120] if bench.quick else data.photographs(16)
    bench.table("Watershed")
    against_skimage(bench, images)
    against_definition(bench, images)
    counts(bench, images)
    defaults(bench)


def compare(bench):
    images = data.photographs(8) if bench.device.type == "cuda" else data.photographs(2)[..., :40, :60]
    elevation = (gradients(images) * 255).byte()
    for name, function, arguments in [
        ("from minima", watershed, [elevation]),
        ("from markers", watershed, [elevation, grid_markers(elevation, 20)]),
        ("of pictures", gradient_watershed, [images]),
    ]:
        moved = [tensor.to(bench.device) for tensor in arguments]
        with gpuseg.options(backend="torch"):
            expected, plain = function(*arguments), function(*moved)
        with kernel_path(bench.device):
            fused = function(*moved)
        yield f"Watershed, {name}", plain.cpu().equal(expected) and fused.cpu().equal(expected)
