import torch

from gpuseg import cluster, segment
from tests.contracts.harness import Case
from tests.samples import masks, scenes, seeded

POINTS = {"points": scenes(3, 3, 12, 14).flatten(2).mT / 255}
PADDED = {**POINTS, "valid": masks(3, 12, 14).flatten(1), "weights": torch.rand(3, 168, generator=seeded(0))}


def without_padding(from_batch, alone):
    labels, centers, valid, bandwidth = from_batch
    return [labels, centers[valid], valid[valid], bandwidth]


MODES = {"tolerance": 1e-6, "unpad": without_padding}

CASES = [
    Case(cluster.mean_shift, POINTS, **MODES),
    Case(cluster.mean_shift, {**PADDED, "bandwidth": torch.tensor([0.1, 0.2, 0.4])}, note="padded", **MODES),
    Case(cluster.mean_shift, PADDED, {"bandwidth": 0.1, "kernel": "gaussian"}, note="gaussian", **MODES),
    Case(cluster.estimate_bandwidth, PADDED, tolerance=1e-6),
    Case(cluster.estimate_bandwidth, PADDED, {"n_samples": 50}, note="sampled", tolerance=1e-6),
    Case(segment.mean_shift, {"images": scenes(3, 3, 24, 29)}, {"min_size": 5}, takes_lists=True),
    Case(
        segment.mean_shift,
        {"images": scenes(3, 9, 21, 26) / 255, "mask": masks(3, 21, 26)},
        {"spatial_bandwidth": 4.5, "color_bandwidth": 0.08, "min_size": 3, "connected": False, "connectivity": 8},
        note="masked-clusters",
        takes_lists=True,
    ),
]
