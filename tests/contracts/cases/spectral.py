import torch

from gpuseg import cluster, segment
from tests.contracts.harness import Case
from tests.samples import masks, scenes, seeded

points = torch.randn(3, 40, 6, generator=seeded(0))
PADDED = {"weights": 3 * torch.rand(3, 40, generator=seeded(1)), "valid": torch.rand(3, 40, generator=seeded(2)) > 0.2}
MANY = torch.randn(2, 240, 2, generator=seeded(3))


def case(note, tensors, n_clusters=4, **options):
    return Case(cluster.spectral, tensors, {"n_clusters": n_clusters, "n_init": 2, **options}, note, tolerance=1e-5)


CASES = [
    case("iterative", {"points": MANY}, 3),
    case("tied", {"points": points[..., :2].round(), **PADDED}, affinity="nearest_neighbors"),
    case("cosine", {"points": points, **PADDED}, affinity="cosine"),
    case("disconnected", {"points": torch.cdist(points, points) < 1.8, **PADDED}, affinity="precomputed"),
    Case(segment.normalized_cut, {"images": scenes(3, 3, 20, 23)}, {"n_superpixels": 40}, takes_lists=True),
    Case(
        segment.normalized_cut,
        {"images": scenes(3, 5, 14, 17) / 255, "mask": masks(3, 14, 17)},
        {"n_segments": 4, "n_superpixels": 30, "connected": False},
        note="masked-clusters",
        takes_lists=True,
    ),
    Case(
        segment.normalized_cut,
        {"images": scenes(3, 1, 20, 23), "features": scenes(3, 8, 10, 12, seed=1) / 255, "mask": masks(3, 20, 23)},
        {"n_segments": 5, "n_superpixels": 60},
        note="features",
        takes_lists=True,
    ),
]
