from gpuseg import features
from tests.contracts.harness import Case
from tests.samples import masks, scenes

images = scenes(3, 3, 35, 42)
FRAMES = {"images": images, "next_images": images.roll((1, -2), dims=(2, 3))}
MASK = {"mask": masks(3, 35, 42)}
MOTION = {"features": ("gray", "motion"), "spacing": (2, 1)}

CASES = [
    Case(features.optical_flow, FRAMES, takes_lists=True),
    Case(
        features.stack,
        {name: frames[..., :16, :19] / 255 for name, frames in FRAMES.items()} | {"mask": masks(3, 16, 19)},
        MOTION,
        note="motion",
        takes_lists=True,
    ),
    Case(
        features.stack,
        {"images": images, "flow": scenes(3, 2, 13, 50) / 50 - 2} | MASK,
        MOTION,
        note="motion-given",
        takes_lists=True,
    ),
]
