import torch

from gpuseg import cluster, features
from tests.contracts.harness import Case
from tests.samples import masks, scenes, seeded

EVERY_NAME = ("rgb", "lab", "hsv", "gray", "channels", "xy", "gradient", "texture")

sources = torch.rand(3, 300, 4, generator=seeded(0)) ** torch.arange(1, 5)
POINTS = {"points": sources @ torch.randn(3, 4, 4, generator=seeded(1)) + 20}
WEIGHTED = POINTS | {"weights": torch.rand(3, 300, generator=seeded(2)), "valid": masks(3, 300)}
WIDE = {name: torch.randn(3, rows, 40, generator=seeded(rows)) + 100 for name, rows in [("a", 30), ("b", 21)]}


def stack_with_map(images, deep, mask):
    return features.stack(images, ("lab", deep), (1, 0.5), mask=mask)


def self_distances(a):
    return features.distances(a, a)


def projected(points):
    return features.pca(points, 2, whiten=True).project(points + 1)


CASES = [
    Case(features.stack, {"images": scenes(3, 3, 21, 26)}, {"features": EVERY_NAME}, takes_lists=True),
    Case(
        features.stack,
        {"images": scenes(3, 3, 21, 26) / 255, "mask": masks(3, 21, 26)},
        {"features": EVERY_NAME, "weights": (1, 2, 3, 0.1, 1, 1, 0.3, 7), "spacing": (2, 1)},
        note="masked",
        takes_lists=True,
    ),
    Case(
        stack_with_map,
        {"images": scenes(3, 1, 21, 26), "deep": scenes(3, 5, 7, 60) / 255, "mask": masks(3, 21, 26)},
        note="map",
        takes_lists=True,
        covers=features.stack,
    ),
    Case(features.distances, WIDE, tolerance=1e-6),
    Case(features.distances, WIDE, {"metric": "cosine"}, note="cosine", tolerance=1e-6),
    Case(self_distances, {"a": POINTS["points"][:, :50]}, note="self", tolerance=1e-6, covers=features.distances),
    Case(features.standardize, WEIGHTED, tolerance=1e-6),
    Case(features.pca, WEIGHTED, {"whiten": True}, tolerance=1e-6),
    Case(features.pca, {"points": WIDE["a"]}, note="wide", tolerance=1e-6),
    Case(projected, POINTS, note="project", tolerance=1e-6, covers=features.pca),
    Case(features.ica, WEIGHTED, tolerance=1e-6),
    Case(cluster.divisive, WEIGHTED, tolerance=1e-6),
    Case(cluster.divisive, POINTS, {"max_clusters": 5}, note="early", tolerance=1e-6),
]
