"""Background subtraction against OpenCV's MOG2, KNN and GSOC."""

from functools import partial
from importlib.util import find_spec

import numpy as np
import torch

from benchmarks import clips
from benchmarks.counters import count
from gpuseg.video import MixtureBackground, RunningAverage

PEERS = {
    "MOG2": lambda cv2: cv2.createBackgroundSubtractorMOG2(),
    "KNN": lambda cv2: cv2.createBackgroundSubtractorKNN(),
    "GSOC": lambda cv2: cv2.bgsegm.createBackgroundSubtractorGSOC(),
}


def opencv_on(name, frames):
    """Return a function that gives the peer's masks, in which shadows count as background."""
    import cv2

    arrays = frames.expand(-1, 3, -1, -1).flip(1).movedim(1, -1).contiguous().numpy()

    def masks():
        model = PEERS[name](cv2)
        return np.stack([model.apply(array) == 255 for array in arrays])

    return masks


def cleaned(masks):
    """A 5x5 median and a 9x9 closing."""
    import cv2

    square = np.ones((9, 9), np.uint8)
    medians = (cv2.medianBlur(mask, 5) for mask in masks.view(np.uint8))
    return np.stack([cv2.morphologyEx(mask, cv2.MORPH_CLOSE, square) for mask in medians]).view(bool)


def quality(bench, title, named_clips, peers, at_least):
    bench.table(f"Background subtraction: mean F-measure on {title}")

    def row(case, masks, **target):
        scores = {
            name: clips.f_measure(torch.as_tensor(found), truth)
            for (name, (_, truth)), found in zip(named_clips.items(), masks, strict=True)
        }
        detail = ", ".join(f"{name} {score:.3f}" for name, score in scores.items())
        bench.row(case, sum(scores.values()) / len(scores), detail=detail, **target)

    videos = [frames for frames, _ in named_clips.values()]
    row("MixtureBackground", [MixtureBackground()(frames.to(bench.device)) for frames in videos], at_least=at_least)
    row("RunningAverage", [RunningAverage()(frames.to(bench.device)) for frames in videos])
    for peer in peers:
        if bench.has("cv2", peer):
            masks = [opencv_on(peer, frames)() for frames in videos]
            row(f"OpenCV {peer}", masks)
            row(f"OpenCV {peer}, 5x5 median and 9x9 closing", map(cleaned, masks))


def speed(bench, frames):
    height, width = frames.shape[2:]
    bench.table(f"Background subtraction: speed at {width}x{height}")
    on_gpu, moved = bench.device.type == "cuda", frames.to(bench.device)
    streams = torch.stack([moved.roll(stream, 3) for stream in range(64)]) if on_gpu else moved[None]
    where = f"{len(streams)} stream(s) on {bench.device.type}"
    mixture, average = bench.seconds(lambda: MixtureBackground()(streams), lambda: RunningAverage()(streams))
    total = len(streams) * len(frames)
    bench.row(f"MixtureBackground, {where}", total / mixture, " frames/s", at_least=50_000 if on_gpu else 100)
    bench.row(f"RunningAverage, {where}", total / average, " frames/s")
    if bench.has("cv2", case := "MixtureBackground against MOG2"):
        peer = opencv_on("MOG2", frames)
        bare, whole = (len(frames) / time for time in bench.seconds(peer, lambda: cleaned(peer())))
        for name, rate in [(case, bare), (f"{case} with its clean-up", whole)]:
            bench.row(name, total / mixture / rate, "x", detail=f"MOG2 does {rate:,.0f} frames/s on the CPU")
    if on_gpu:
        counts = count(partial(MixtureBackground(), streams[:, :32]), bench.device)
        bench.row("PyTorch path: launches per time step", counts.launches / 32)
        bench.row("PyTorch path: host waits for 32 time steps", counts.waits)


def run(bench):
    peers = [] if bench.device.type == "cuda" else list(PEERS)  # they run on the CPU, while time on a GPU is scarce
    length, size = (24, (30, 40)) if bench.quick else (100, (120, 160))
    if not bench.quick and clips.FOLDER.is_dir() and find_spec("av"):
        public = {name: clips.public(name) for name in clips.PUBLIC}
        quality(bench, "four public clips", public, peers, 0.9)
        timed = public["highway"][0][-150:]
    else:
        timed = clips.made_up(None, length, size if bench.quick else (240, 320))[0]
    made_up = {name: clips.made_up(name, length, size) for name in clips.DIFFICULTIES}
    quality(bench, "made-up clips", made_up, peers[:2], 0.9)  # GSOC is too slow to run twice
    speed(bench, timed)


def compare(bench):
    """Yield each model's name, and whether the device gave the CPU's masks and background."""
    length, size = (60, (120, 160)) if bench.device.type == "cuda" else (16, (30, 40))
    frames = torch.stack([clips.made_up(name, length, size)[0] for name in clips.DIFFICULTIES if name != "grey"])
    for make in (RunningAverage, MixtureBackground):
        here, there = make(), make()
        same = there(frames.to(bench.device)).cpu().equal(here(frames))
        yield make.__name__, same and there.picture.cpu().equal(here.picture)
