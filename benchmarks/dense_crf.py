"""The dense CRF against pydensecrf, and on TokenCut's masks of the GrabCut data set."""

import time
from functools import partial
from statistics import mean

import torch
from torch.nn.functional import adaptive_avg_pool2d, normalize

from benchmarks.hierarchy import MODEL, dinov2, patch_features
from gpuseg import regions, segment
from tests.support import data
from tests.support.counters import count
from tests.support.crf import USUAL, blobs, pydensecrf
from tests.support.cutouts import FOLDER, OBJECT, UNSCORED, examples

GRID = (23, 34)  # of a photograph's patches


def token_cut(tokens):
    """Return the (h, w) object side of the normalized cut of (F, h, w) tokens, and the part of it around its seed.

    Wang et al., CVPR 2022.
    """
    unit = normalize(tokens.flatten(1), dim=0)
    affinity = torch.where(unit.T @ unit > 0.2, 1, 1e-5)
    scale = affinity.sum(1).rsqrt()
    start = torch.randn(len(scale), 4, generator=torch.Generator().manual_seed(0)).to(scale.device)
    vector = torch.lobpcg(affinity * scale * scale[:, None], k=2, X=start, tol=1e-5)[1][:, 1] * scale
    seed = vector.abs().argmax()
    side = ((vector - vector.mean()) * vector[seed] > 0).view(tokens.shape[1:])
    parts = regions.connected_components(side.long())
    return side, parts == parts.flatten()[seed]


def iou_row(bench, name, cases, target=None):
    """Add the mean IoU of (image, truth, (h, w) probabilities) cases at the defaults, and with no step."""

    def iou(image, truth, given, **options):
        found = segment.dense_crf(image.to(bench.device), given[None].float().to(bench.device), **options)[0].cpu()
        found, wanted = found[truth != UNSCORED] > 0.5, truth[truth != UNSCORED] == OBJECT
        return ((found & wanted).sum() / (found | wanted).sum()).item()

    before, after = [iou(*case, max_iter=0) for case in cases], [iou(*case) for case in cases]
    detail = (
        f"from {mean(before):.3f}; even (tuned on) {mean(before[::2]):.3f} to {mean(after[::2]):.3f}, "
        f"odd {mean(before[1::2]):.3f} to {mean(after[1::2]):.3f}; {len(cases)} pictures"
    )
    bench.row(f"{name}: IoU", mean(after), at_least=target, detail=detail)


def quality(bench):
    if bench.quick or not FOLDER.is_dir():
        bench.say("| IoU | not run | | needs a full run, and the GrabCut data under GPUSEG_DATA |")
        return
    pictures = [(image, truth) for image, _, truth, _ in examples()]
    for name, stride in ("True masks", 1), ("True masks at 1/16 size", 16):
        cases = [
            (image, truth, adaptive_avg_pool2d(truth[None] / OBJECT, [side // stride for side in truth.shape])[0])
            for image, truth in pictures[::3]
        ]
        iou_row(bench, name, cases)
    if not bench.has("transformers", "TokenCut"):
        return
    try:
        dinov2(bench.device)
    except OSError:
        bench.say(f"| TokenCut | not run | | {MODEL} could not be loaded |")
        return
    cuts = [token_cut(patch_features(image, bench.device)) for image, _ in pictures]
    for which, name in enumerate(["TokenCut, the cut's whole side", "TokenCut, the seed's component"]):
        iou_row(bench, name, [(*picture, cut[which]) for picture, cut in zip(pictures, cuts, strict=True)], 0.76)


def timed(bench, function):
    bench.synchronize()
    start = time.perf_counter()
    result = function()
    bench.synchronize()
    return result, time.perf_counter() - start


def versus(bench, classes, batch):
    """Add the speed and the agreement from one run of each. The batch repeats the items that the peer takes in turn."""
    distinct, name = min(batch, 8), f"{classes} classes, batch {batch}"
    images = data.photographs(distinct)[..., :40, :60] if bench.quick else data.photographs(distinct)
    coarse = blobs(distinct, classes, GRID)
    repeated = (each.repeat(batch // distinct, 1, 1, 1).to(bench.device) for each in (images, coarse))
    call = partial(segment.dense_crf, *repeated, doubt=0, **USUAL)
    if batch == 1 or bench.device.type == "cuda":
        call()
    ours, our_time = timed(bench, call)
    if not bench.has("pydensecrf", f"{name}, pydensecrf"):
        bench.row(f"{name}: time", 1000 * our_time / batch, " ms", detail="each")
        return
    theirs, their_time = timed(bench, lambda: list(map(pydensecrf, images, coarse)))
    our_time, their_time = our_time / batch, their_time / distinct
    detail = f"{1000 * our_time:,.0f} ms against {1000 * their_time:,.0f} ms each"
    bench.row(f"{name}: speed", their_time / our_time, "x", at_least=1 if batch > 1 else None, detail=detail)
    if batch > 1:
        same = ours[:distinct].max(1).indices.cpu() == torch.stack(theirs).max(1).indices
        detail = f"{(~same).sum():,} of {same.numel():,} differ"
        bench.row(f"{name}: pydensecrf's labels", 100 * same.double().mean().item(), "%", at_least=97, detail=detail)


def run(bench):
    bench.table("Dense CRF: against pydensecrf at equal parameters, and IoU at the defaults")
    for classes in (2, 21):
        for batch in (1, 2 if bench.quick else 16):
            versus(bench, classes, batch)
    for batch in (1, 16):  # the counts do not depend on the size
        images, coarse = data.photographs(batch)[..., :40, :60], blobs(batch, 21, (4, 6))
        counts = count(partial(segment.dense_crf, images.to(bench.device), coarse.to(bench.device)), bench.device)
        bench.row(f"Launches, batch {batch}", counts.launches, detail=f"{counts.waits} host waits")
    quality(bench)


def compare(bench):
    """Yield each case's name, and whether the device gave the CPU's probabilities but for rounding."""
    images = data.photographs(4) if bench.device.type == "cuda" else data.photographs(2)[..., :40, :60]
    for classes in (2, 21):
        coarse = blobs(len(images), classes, GRID)
        result = segment.dense_crf(images.to(bench.device), coarse.to(bench.device)).cpu()
        yield f"Dense CRF, {classes} classes", bool((result - segment.dense_crf(images, coarse)).abs().mean() < 1e-4)
