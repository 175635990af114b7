"""Items in very different ranges, which must not affect one another."""

import torch

from gpuseg import features, segment, video, viz
from tests.contracts.cases.background import CLIPS, with_fresh
from tests.contracts.harness import Case
from tests.samples import label_maps, masks, scenes


def unlike(values):
    """Give three uint8 items the ranges of a 0-1 picture, a CT scan and a normalised image."""
    return torch.stack([values[0] / 255, values[1] * 12.0 - 1000, values[2] / 58 - 2])


FLOATS, MASK, LABELS = unlike(scenes(3, 3, 18, 23)), masks(3, 18, 23), label_maps(3, 18, 23)
WHOLE = (FLOATS * 10).short()
LATE = torch.cat([torch.zeros_like(CLIPS[:, :2]), CLIPS[:, :8]], 1)  # the range is not known at first
RANGES = {"note": "ranges", "takes_lists": True}

CASES = [
    Case(segment.felzenszwalb, {"images": FLOATS, "mask": MASK}, {"k": 100, "min_size": 4}, **RANGES),
    Case(segment.slic, {"images": WHOLE}, {"n_segments": 8}, **RANGES),
    Case(features.stack, {"images": WHOLE, "mask": MASK}, {"features": ("lab", "channels")}, **RANGES),
    Case(features.optical_flow, {"images": FLOATS, "next_images": FLOATS.roll(1, 3)}, **RANGES),
    Case(viz.overlay_boundaries, {"images": WHOLE, "labels": LABELS}, **RANGES),
    Case(with_fresh(video.RunningAverage), {"frames": unlike(LATE)}, note="ranges", covers=video.RunningAverage),
]
