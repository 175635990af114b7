"""SLIC against scikit-image's: accuracy at equal counts, speed, operations and memory."""

import math
import statistics
from functools import partial

import torch

from benchmarks import data
from benchmarks.counters import count
from gpuseg import metrics, segment

ASKED_OF_PEER = (150, 400, 1200)  # it then returns about 100, 300 and 1,000


def peer(image, n_segments, **options):
    from skimage.segmentation import slic

    return torch.from_numpy(slic(image.numpy(), n_segments, channel_axis=0, **options))


def accuracy(bench, asked):
    """On each photograph, ask for as many regions as scikit-image returned."""
    if (truths := data.annotations()) is None:
        bench.say("| Achievable accuracy | not run | | needs BSDS500 |")
        return
    rows = []
    for image, drawn in list(zip(data.originals(), truths, strict=True))[: 1 if bench.quick else None]:
        theirs = peer(image, asked)
        ours = segment.slic(image.to(bench.device), len(theirs.unique())).cpu()
        scores = (metrics.achievable_accuracy(labels, *drawn).item() for labels in (ours, theirs))
        rows.append((*scores, len(ours.unique()), len(theirs.unique())))
    ours, theirs, our_count, their_count = map(statistics.mean, zip(*rows, strict=True))
    detail = f"{ours:.4f} against {theirs:.4f}; {our_count:,.0f} and {their_count:,.0f} regions; {len(rows)} images"
    bench.row("Achievable accuracy, over scikit-image's", ours - theirs, at_least=0, detail=detail)


def speed(bench):
    images = data.photographs(2)[..., :60, :80] if bench.quick else data.photographs(16)
    for n_segments in (100, 1000):
        bench.versus(
            f"{len(images)} photographs, {n_segments:,} regions, scikit-image",
            partial(segment.slic, images.to(bench.device), n_segments),
            lambda n=n_segments: [peer(image, n) for image in images],
            at_least=1.5,
            repeats=2,
            items=len(images),
        )
    volume = sliding_volume(16 if bench.quick else 96)
    ours = partial(segment.slic, volume.to(bench.device), 500)
    bench.versus(
        f"A grey volume of {volume.shape[-1]}³", ours, partial(peer, volume[0], 500, compactness=0.1), repeats=1
    )


def sliding_volume(side):
    """Return (1, 1, side, side, side) uint8, whose slices slide across a photograph."""
    green = data.photographs(1)[0, 1, 100:, 100:]
    return torch.stack([green[shift : shift + side, :side] for shift in range(side)])[None, None]


def costs(bench):
    images = data.resized(data.photographs(8), (24, 32) if bench.quick else (160, 240)).to(bench.device)
    one, batch, longer = (
        count(partial(segment.slic, items, max_iter=n), bench.device)
        for items, n in [(images[0], 10), (images, 10), (images, 20)]
    )
    detail = f"{batch.operations:,} against {one.operations:,}; {batch.waits} host waits"
    bench.row("Operations, 8 images over 1", batch.operations / one.operations, "x", at_most=2, detail=detail)
    bench.row("Launches in an iteration", (longer.launches - batch.launches) / 10, at_most=25)
    pixels = math.prod(images.shape[2:])
    for n_segments in (10, 1000, pixels):
        peak = count(partial(segment.slic, images[0], n_segments), bench.device).peak_bytes
        bench.row(f"Peak bytes a pixel, {n_segments:,} regions", peak / pixels, detail=f"{pixels:,} pixels")


def run(bench):
    bench.table("SLIC")
    if bench.has("skimage", "Against scikit-image"):
        for asked in ASKED_OF_PEER:
            accuracy(bench, asked)
        speed(bench)
    costs(bench)


def compare(bench):
    """Yield each case's name, and whether the device gave the CPU's result."""
    images = data.photographs(4) if bench.device.type == "cuda" else data.photographs(2)[..., :60, :80]
    mask = images[:, 1] > 60
    on_device = segment.slic(images.to(bench.device), 300)
    yield "SLIC, photographs", on_device.cpu().equal(segment.slic(images, 300))
    on_device = segment.slic(images.to(bench.device), 300, sigma=1, mask=mask.to(bench.device))
    yield "SLIC, masked and blurred", on_device.cpu().equal(segment.slic(images, 300, sigma=1, mask=mask))
    volume = sliding_volume(32)
    on_device = segment.slic(volume.to(bench.device), spacing=(2, 1, 1))
    yield "SLIC, a volume", on_device.cpu().equal(segment.slic(volume, spacing=(2, 1, 1)))
