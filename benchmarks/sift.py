"""SIFT extraction against OpenCV and kornia."""

import math
import subprocess
import sys
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmarks import data
from benchmarks.counters import count
from gpuseg import sift

OXFORD = data.FOLDER / "oxford"
SCENES = ("graf", "boat", "leuven")


@cache
def oxford(scene, number):
    return torch.from_numpy(np.array(Image.open(OXFORD / scene / f"img{number}.png").convert("L")))


def grey_photograph(height, width):
    return data.mosaic(height, width).float().mean(0).round().byte()


def opencv(image, **parameters):
    """Return OpenCV's keypoints of an (H, W) uint8 image, in our conventions."""
    import cv2

    found, descriptors = cv2.SIFT_create(enable_precise_upscale=True, **parameters).detectAndCompute(
        image.numpy(), None
    )
    table = torch.tensor([[*point.pt, point.size / 2, math.radians(point.angle), point.response] for point in found])
    descriptors = torch.nn.functional.normalize(torch.from_numpy(descriptors))
    return sift.Keypoints(table[:, :2], *table[:, 2:].T, descriptors, torch.ones(len(table), dtype=torch.bool))


def on_cpu(keypoints):
    return sift.Keypoints(*(field.cpu() for field in keypoints))


def twins(a, b, pixels=0.5, scale=0.05, degrees=5):
    """Return the indices of the pairs of keypoints that agree in position, scale and angle."""
    i, j = (torch.cdist(a.xy.double(), b.xy.double()) <= pixels).nonzero(as_tuple=True)
    turn = (a.angle[i] - b.angle[j] + math.pi) % math.tau - math.pi
    agree = ((a.scale[i] / b.scale[j]).log().abs() <= scale) & (turn.abs() <= math.radians(degrees))
    return i[agree], j[agree]


def shares_with_a_twin(a, b, **tolerances):
    i, j = twins(a, b, **tolerances)
    return len(i.unique()) / len(a.xy), len(j.unique()) / len(b.xy)


def correct_matches(a, b, homography):
    """Return how many of the matches at ratio 0.8 land within 3 pixels, and how many there are."""
    distances, nearest = torch.cdist(a.descriptors, b.descriptors).topk(2, largest=False)
    passes = distances[:, 0] < 0.8 * distances[:, 1]
    mapped = torch.nn.functional.pad(a.xy[passes].double(), (0, 1), value=1) @ homography.T
    errors = (mapped[:, :2] / mapped[:, 2:] - b.xy[nearest[passes, 0]]).norm(dim=1)
    return torch.tensor([(errors <= 3).sum(), len(errors)])


def oxford_matches(extract, scenes=SCENES, numbers=(2, 3, 4)):
    """Return the correct matches from each scene's first image to the others, and their precision."""
    totals = 0
    for scene in scenes:
        first = extract(oxford(scene, 1))
        for number in numbers:
            homography = torch.from_numpy(np.loadtxt(OXFORD / scene / f"H1to{number}p"))
            totals = totals + correct_matches(first, extract(oxford(scene, number)), homography)
    return int(totals[0]), float(totals[0] / totals[1])


def quality(bench):
    if not bench.has("cv2", "Agreement with OpenCV"):
        return
    theirs = cache(opencv)

    @cache
    def ours(image, normalization="root"):
        return on_cpu(sift.extract(image.to(bench.device), normalization=normalization))

    images = {"photographs": grey_photograph(*((160, 240) if bench.quick else (642, 962)))}
    if has_oxford := OXFORD.is_dir() and not bench.quick:
        images |= {scene: oxford(scene, 1) for scene in SCENES}
    for name, image in images.items():
        our_share, their_share = shares_with_a_twin(ours(image), theirs(image))
        for case, share, keypoints in [
            ("OpenCV's keypoints that we find", their_share, theirs(image)),
            ("Our keypoints that OpenCV finds", our_share, ours(image)),
        ]:
            detail = f"of {len(keypoints.xy):,}, within 0.5 px, 5% in scale and 5°"
            bench.row(f"{case}, {name}", 100 * share, "%", at_least=95, detail=detail)
    if not has_oxford:
        bench.say("| Oxford matches | not run | | needs a full run, and oxford under GPUSEG_DATA |")
        return
    their_correct, their_precision = oxford_matches(theirs)
    for name, extract, judged in [("RootSIFT", ours, True), ("Lowe's", partial(ours, normalization="lowe"), False)]:
        correct, precision = oxford_matches(extract)
        case, detail = f"Oxford, {name}, over OpenCV", f"{correct:,} against {their_correct:,}, at ratio 0.8 and 3 px"
        bench.row(
            f"{case}: correct matches", correct / their_correct, "x", at_least=1.03 if judged else None, detail=detail
        )
        detail = f"{precision:.1%} against {their_precision:.1%}"
        bench.row(f"{case}: precision", precision / their_precision, "x", at_least=1 if judged else None, detail=detail)


def speed(bench):
    height, width = (120, 160) if bench.quick else (640, 800)
    image = oxford("graf", 1)[:height, :width] if OXFORD.is_dir() else grey_photograph(height, width)
    ours = partial(sift.extract, image.to(bench.device))
    found = len(ours().xy)
    if bench.has("kornia", case := f"{width}x{height}, {found:,} keypoints, kornia's pyramid back end"):
        from kornia.feature import SIFTFeatureScaleSpace

        peer = SIFTFeatureScaleSpace(found, descriptor_backend="pyramid", device=bench.device)
        theirs = partial(torch.inference_mode()(peer), image[None, None].to(bench.device) / 255)
        bench.versus(case, ours, theirs, at_least=1.2 if bench.device.type == "cpu" else None)
    if bench.has("cv2", case := f"{width}x{height}, OpenCV"):
        import cv2

        peer = cv2.SIFT_create(enable_precise_upscale=True)
        bench.versus(case, ours, partial(peer.detectAndCompute, image.numpy(), None))
        images = data.photographs(2 if bench.quick else 8)[:, 1:2, :height, :width].contiguous()
        bench.versus(
            f"{len(images)} grey photographs, OpenCV",
            partial(sift.extract, images.to(bench.device)),
            lambda: [peer.detectAndCompute(array, None) for array in images[:, 0].numpy()],
            items=len(images),
        )


def memory(bench):
    """Peak resident memory belongs to a process, so a new one is measured."""
    size = (300, 400) if bench.quick else (3000, 4000)
    case = f"Peak resident memory of a process, {size[0] * size[1] / 1e6:.2g} megapixels on the CPU"
    if sys.platform != "linux":
        bench.say(f"| {case} | not run | | measured on Linux only |")
        return
    script = (
        "from benchmarks import data; from gpuseg import sift;"
        f"print(len(sift.extract(data.mosaic{size}).xy), open('/proc/self/status').read().split('VmHWM:')[1])"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parents[1], text=True)
    found, kibibytes = map(int, output.split()[:2])
    bench.row(case, kibibytes * 1024 / 1e9, " GB", at_most=4, detail=f"{found:,} keypoints; PyTorch itself included")


def counts(bench):
    images = data.photographs(1 if bench.quick else 4).to(bench.device)
    seen = count(partial(sift.extract, images, max_keypoints=1000), bench.device)
    case = f"{len(images)} photographs in one chunk"
    bench.row(f"{case}: operations", seen.operations, detail=f"{seen.launches:,} without views and bare allocations")
    bench.row(f"{case}: host waits", seen.waits)


def run(bench):
    bench.table("SIFT extraction")
    quality(bench)
    speed(bench)
    if bench.device.type == "cpu":
        memory(bench)
    counts(bench)


def compare(bench):
    """Yield each case's name, and whether the device gave the CPU's keypoints and descriptors, the same on each run."""
    images = data.photographs(4) if bench.device.type == "cuda" else data.photographs(2)[..., :120, :160]
    for name, mask in [("defaults", None), ("masked", images[:, 0] > 40)]:
        expected = sift.extract(images, mask=mask)
        moved = partial(sift.extract, images.to(bench.device), mask=None if mask is None else mask.to(bench.device))
        actual, again = on_cpu(moved()), on_cpu(moved())
        agrees = all(map(torch.equal, actual, again))
        for item in range(len(images)):
            a, b = (sift.Keypoints(*(field[item, one.valid[item]] for field in one)) for one in (actual, expected))
            i, j = twins(a, b, pixels=0.01, scale=0.001, degrees=0.1)
            close = (a.descriptors[i] - b.descriptors[j]).norm(dim=1) < 0.02
            agrees &= int(close.sum()) >= 0.99 * max(len(a.xy), len(b.xy))
        yield f"SIFT extraction, {name}", agrees
