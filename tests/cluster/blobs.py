"""Point sets that the tests of k-means, the codebook and mixtures share."""

import numpy as np
import torch

from tests.samples import seeded


def blobs(count=600, width=3, clusters=5, *, spread=4.0, seed=0, dtype=torch.float32):
    """(count, width) points; the i-th lies around centre i % clusters, with unit variance."""
    generator = seeded(seed)
    centers = spread * torch.randn(clusters, width, generator=generator, dtype=dtype)
    return centers[torch.arange(count) % clusters] + torch.randn(count, width, generator=generator, dtype=dtype)


def scattered_among_nan(points, seed=0):
    """Return the points in their order among as many rows of NaN, and where they are."""
    valid = (torch.randperm(2 * len(points), generator=seeded(seed)) < len(points)).to(points.device)
    padded = points.new_full((len(valid), points.shape[1]), torch.nan)
    padded[valid] = points
    return padded, valid


def nearest_by_brute_force(points, centers):
    return (points.double()[:, None] - centers.double()).square().sum(2).argmin(1)


def fcps(data, name):
    """Return one of Ultsch's point sets, and its labels."""
    stem = data / "points" / "fcps" / name
    return tuple(torch.from_numpy(np.loadtxt(f"{stem}.{part}.gz")) for part in ("data", "labels0"))
