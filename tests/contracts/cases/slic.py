from gpuseg import segment
from tests.contracts.harness import Case
from tests.samples import masks, scenes

CASES = [
    Case(segment.slic, {"images": scenes(3, 3, 34, 41)}, {"n_segments": 11}, takes_lists=True),
    Case(
        segment.slic,
        {"images": scenes(3, 5, 21, 26) / 255, "mask": masks(3, 21, 26)},
        {"n_segments": 30, "compactness": 20, "sigma": 1, "max_iter": 4},
        note="masked",
        takes_lists=True,
    ),
]
