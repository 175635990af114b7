from gpuseg.segment import superpixels
from tests.contracts.harness import Case
from tests.samples import masks, scenes

CASES = [
    Case(superpixels, {"images": scenes(3, 3, 30, 37)}, {"n_segments": 23}, takes_lists=True),
    Case(
        superpixels,
        {"images": scenes(3, 5, 21, 26) // 64 / 3, "mask": masks(3, 21, 26)},
        {"n_segments": 12},
        note="masked-ties",
        takes_lists=True,
    ),
]
