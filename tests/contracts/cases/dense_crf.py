from gpuseg import segment
from tests.contracts.harness import Case
from tests.samples import masks, scenes
from tests.support.crf import blobs

GENTLE = {"spatial_sigma": 9, "color_sigma": 30, "appearance_weight": 2, "smoothness_weight": 1, "max_iter": 2}

CASES = [
    Case(
        segment.dense_crf,
        {"images": scenes(3, 2, 18, 23) / 255, "probabilities": blobs(3, 2, (7, 6))[:, :1], "mask": masks(3, 18, 23)},
        GENTLE,
        note="one object",
        takes_lists=True,
        tolerance=1e-4,
    ),
    Case(
        segment.dense_crf,
        {"images": scenes(3, 3, 18, 23), "probabilities": blobs(3, 3, (7, 6))},
        GENTLE,
        takes_lists=True,
        tolerance=1e-4,
    ),
]
