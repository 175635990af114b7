import torch

from gpuseg.segment import felzenszwalb
from tests.contracts.harness import Case
from tests.samples import masks, scenes

CASES = [
    Case(felzenszwalb, {"images": scenes(3, 3, 30, 37)}, {"k": 40, "min_size": 5}, takes_lists=True),
    Case(
        felzenszwalb,
        {"images": scenes(3, 20, 21, 26) / 255, "mask": masks(3, 21, 26)},
        {"k": 1, "sigma": 1.5, "min_size": 3, "metric": "cosine", "connectivity": 4},
        note="masked-cosine",
        takes_lists=True,
    ),
    Case(felzenszwalb, {"images": scenes(3, 1, 20, 20), "k": torch.tensor([5.0, 50, 5000])}, note="k-each"),
]
