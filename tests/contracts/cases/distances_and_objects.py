import torch

from gpuseg import regions, segment
from tests.contracts.harness import Case
from tests.samples import masks, seeded
from tests.support.objects import discs

DEEP = torch.rand(3, 12, 300, generator=seeded(0)) > torch.linspace(0.1, -0.2, 300)  # no False past column 100

CASES = [
    Case(regions.distance_transform, {"masks": DEEP}, note="deep", takes_lists=True),
    Case(regions.distance_transform, {"masks": masks(3, 18, 23)}, {"spacing": (0.7, 0.3)}, takes_lists=True),
    Case(segment.objects, {"images": discs(3, 50, 61, 5)}, takes_lists=True),
    Case(
        segment.objects,
        {"images": 1 - discs(3, 40, 47, 5).repeat(1, 3, 1, 1) / 255, "mask": masks(3, 40, 47)},
        {"diameter": 5, "dark": True, "spacing": (0.6, 0.5)},
        note="masked",
        takes_lists=True,
    ),
]
