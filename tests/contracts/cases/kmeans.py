import torch

from gpuseg.cluster import Codebook, assign, gaussian_mixture, kmeans
from tests.contracts.harness import Case
from tests.samples import seeded


def blobs(width, seed=0):
    """(3, 600, width) points around five centres each."""
    generator = seeded(seed)
    centers = 4 * torch.randn(3, 5, width, generator=generator)
    return centers.repeat(1, 120, 1) + torch.randn(3, 600, width, generator=generator)


def fit_and_score(points, valid, **options):
    fit = gaussian_mixture(points, 3, valid=valid, **options)
    again = gaussian_mixture(points, 3, init=fit, max_iter=2, **options)
    return fit.posteriors(points, valid=valid), fit.log_density(points), fit.assign(points), again


def learn(points, valid, **options):
    book = Codebook(5, points.shape[-1], device=points.device, **options)
    return book.update(points[0], valid=valid[0]), book.update(points), book(points, valid=valid), book.state_dict()


WEIGHTS = torch.rand(3, 600, generator=seeded(1)) + 0.1
VALID = torch.rand(3, 600, generator=seeded(2)) > torch.tensor([[0.0], [0.3], [0.9]])
PLAIN = {"points": blobs(3)}
MASKED = {"points": blobs(3), "valid": VALID}
WEIGHTED = {"points": blobs(30), "weights": WEIGHTS, "valid": VALID}
CLOSE = {"tolerance": 1e-4}

CASES = [
    Case(kmeans, PLAIN, {"n_clusters": 6, "n_init": 2}, **CLOSE),
    Case(kmeans, WEIGHTED, {"n_clusters": 4, "metric": "cosine", "init": "random"}, note="cosine", **CLOSE),
    Case(kmeans, MASKED | {"init": 100 * blobs(3, seed=3)[:, :5]}, {"n_clusters": 5}, note="refilled", **CLOSE),
    Case(assign, MASKED | {"centers": blobs(3, seed=3)[:, :7]}),
    Case(assign, {"points": blobs(20), "centers": blobs(20, seed=3)[:, :7]}, {"metric": "cosine"}, note="cosine"),
    Case(gaussian_mixture, PLAIN, {"n_components": 4}, **CLOSE),
    Case(gaussian_mixture, WEIGHTED, {"n_components": 2}, note="wide", **CLOSE),
    Case(gaussian_mixture, WEIGHTED, {"n_components": 3, "covariance": "diag"}, note="diag", **CLOSE),
    Case(fit_and_score, MASKED, {"covariance": "spherical"}, note="methods", covers=gaussian_mixture, **CLOSE),
    Case(learn, MASKED, batched=False, covers=Codebook, **CLOSE),
    Case(learn, MASKED, {"metric": "cosine"}, note="cosine", batched=False, covers=Codebook, **CLOSE),
]
