import torch

from gpuseg.segment import watershed
from tests.contracts.harness import Case
from tests.samples import masks, scenes

MARKERS = torch.full((3, 21, 26), -1)
MARKERS[:, 2::6, 1::7] = torch.arange(16).view(4, 4) % 11 * 5

CASES = [
    Case(watershed, {"elevation": scenes(3, 1, 21, 26) // 16}, takes_lists=True),
    Case(
        watershed,
        {"elevation": scenes(3, 1, 21, 26) // 8 / -3, "markers": MARKERS, "mask": masks(3, 21, 26)},
        {"connectivity": 8},
        note="markers",
        takes_lists=True,
    ),
    Case(watershed, {"elevation": scenes(3, 1, 21, 26).double()}, {"min_depth": 4}, note="deep", takes_lists=True),
]
