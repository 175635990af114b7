"""Quick shift against scikit-image, and what `gpuseg.compat` gives for scikit-image's own calls."""

import statistics
from functools import partial

import torch

from gpuseg import compat, metrics, segment
from tests.support import data
from tests.support.counters import count

LIME = {"ratio": 0.2, "kernel_size": 4, "max_dist": 200}


def covering(ours, theirs):
    """Return the mean covering of their regions by ours."""
    pairs = zip(ours, theirs, strict=True)
    return statistics.mean(metrics.covering(torch.as_tensor(a).cpu(), torch.as_tensor(b)).item() for a, b in pairs)


def photographs(bench, items, size):
    return data.resized(data.photographs(min(items, 2) if bench.quick else items), (32, 48) if bench.quick else size)


def against_peer(bench, case, images, at_least=None, **options):
    from skimage.segmentation import quickshift

    arrays, images, results = images.movedim(1, -1).contiguous().numpy(), images.to(bench.device), {}
    bench.versus(
        f"{case}, {images.shape[2]}x{images.shape[3]}: speed",
        lambda: results.update(ours=segment.quickshift(images, **options)),
        lambda: results.update(theirs=[quickshift(array, **options) for array in arrays]),
        at_least=at_least,
        repeats=1,
        items=len(images),
    )
    bench.row(f"{case}: covering of scikit-image's regions", covering(**results), at_least=0.95)


def drop_in(bench):
    from skimage import color, filters, segmentation

    colour = photographs(bench, 4, data.SIZE).movedim(1, -1).contiguous().numpy()
    grey = color.rgb2gray(colour)
    for case, name, arrays, options in [
        ("felzenszwalb", "felzenszwalb", colour, {"scale": 100}),
        ("slic, RGB", "slic", colour, {}),
        ("slic, grey", "slic", grey, {"compactness": 0.1, "channel_axis": None}),
        ("watershed of the gradient", "watershed", [filters.sobel(one) for one in grey], {"markers": 200}),
    ]:
        ours, theirs = ([getattr(module, name)(one, **options) for one in arrays] for module in (compat, segmentation))
        detail = f"{statistics.mean(int(a.max()) for a in ours):.0f} labels against "
        detail += f"{statistics.mean(int(a.max()) for a in theirs):.0f}"
        bench.row(f"compat.{case}: covering of scikit-image's regions", covering(ours, theirs), detail=detail)


def run(bench):
    bench.table("Quick shift and the drop-in")
    batch = photographs(bench, 16, (160, 240))  # scikit-image would take half a minute at full size
    if bench.has("skimage", "Against scikit-image"):
        against_peer(bench, f"Batch {len(batch)}", batch, at_least=2)
        against_peer(bench, "One image", photographs(bench, 1, data.SIZE))
        against_peer(bench, "LIME's parameters", batch[:4], **LIME)
        drop_in(bench)
    for images in (batch[:1], batch):
        counted = count(partial(segment.quickshift, images.to(bench.device)), bench.device)
        bench.row(f"Operations, batch {len(images)}", counted.operations, detail=f"{counted.waits} host waits")


def compare(bench):
    """Yield each case's name, and whether the device gave the CPU's result. Their `exp` may round differently."""
    images = data.photographs(2)[..., :160, :240] if bench.device.type == "cuda" else data.photographs(2)[..., :40, :60]
    for case, options in [("Quick shift", {}), ("Quick shift, LIME's parameters", LIME)]:
        result, expected = (segment.quickshift(on, **options) for on in (images.to(bench.device), images))
        yield case, covering(result, expected) > 0.99
