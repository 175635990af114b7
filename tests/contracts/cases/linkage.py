import torch

from gpuseg.cluster import linkage
from gpuseg.segment import agglomerative
from tests.contracts.harness import Case
from tests.samples import masks, scenes, seeded

points = torch.randn(3, 24, 3, generator=seeded(0))
WEIGHTED = {
    "points": points,
    "weights": torch.rand(3, 24, generator=seeded(1)),
    "valid": torch.rand(3, 24, generator=seeded(2)) > 0.2,
}
TIED = {"points": points.round(), "valid": WEIGHTED["valid"]}
EDGES = torch.randint(24, (2, 60), generator=seeded(3))


def with_cuts(points, edge_index=None, **options):
    tree = linkage(points, edge_index=None if edge_index is None else edge_index.to(points.device), **options)
    return tree, tree.cut(4), tree.cut(distance=1.2)


def case(note, tensors, **options):
    return Case(with_cuts, tensors, options, note=note, tolerance=1e-6, covers=linkage)


CASES = [
    case("ward", WEIGHTED, method="ward"),
    case("tied-average", TIED),
    case("tied-centroid", TIED, method="centroid"),
    case("single-precomputed", {"points": torch.cdist(points, points)}, method="single", metric="precomputed"),
    case("graph-ward-cosine", WEIGHTED, method="ward", metric="cosine", edge_index=EDGES),
    case("graph-tied-average", TIED, edge_index=EDGES),
    case(
        "graph-inlier-outlier",
        {"points": torch.rand(3, 60, generator=seeded(4))},
        method="inlier_outlier",
        metric="precomputed",
        edge_index=EDGES,
        k=0.5,
    ),
    Case(agglomerative, {"images": scenes(3, 3, 16, 19) // 32 * 32}, note="ward-linkage", takes_lists=True),
    Case(agglomerative, {"images": scenes(3, 1, 16, 19) > 99}, {"tolerance": 0}, "tied-linkage", takes_lists=True),
    Case(
        agglomerative,
        {"images": scenes(3, 5, 14, 17) / 255, "mask": masks(3, 14, 17)},
        {"n_segments": 9, "linkage": "average", "sigma": 1, "connectivity": 8, "metric": "cosine"},
        note="masked-average-linkage",
        takes_lists=True,
    ),
]
