from gpuseg import segment
from tests.contracts.harness import Case
from tests.samples import masks, scenes

CASES = [
    Case(segment.quickshift, {"images": scenes(3, 3, 20, 24)}, {"kernel_size": 2, "max_dist": 6}, takes_lists=True),
    Case(
        segment.quickshift,
        {"images": scenes(3, 2, 17, 22) // 64 / 4, "mask": masks(3, 17, 22)},  # flat patches, which the seed decides
        {"ratio": 0.5, "kernel_size": 1, "max_dist": 50, "sigma": 0.5, "seed": 3},
        note="masked",
        takes_lists=True,
    ),
]
