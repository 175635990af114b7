"""Independent component analysis."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from gpuseg._core.calls import public
from gpuseg._core.parameters import check_integer, check_number
from gpuseg._core.points import check_points
from gpuseg._core.records import public_record
from gpuseg._core.seeds import check_seed, uniform_draws
from gpuseg.features._moments import float64_like, row_slices, shares_of
from gpuseg.features._pca import apply_matrix, leading_signs, principal_axes, project

GAUSSIAN_LOG_COSH = 0.374567207  # E log cosh z, for a standard normal z
STEPS_PER_WAIT = 4
NUDGE = 1e-12  # of the last rotation, added to a step so that a direction which it leaves open stays as it was
LEAST_SINGULAR = 1e-16  # relative to the norm of a matrix


@public_record
class ICA(NamedTuple):
    """Sources, and the float64 fit: `points` is `(input - mean) @ components.T`."""

    points: Tensor  # ([B,] N, K) of variance 1, the least Gaussian first; zero past the rank of the data
    mean: Tensor  # ([B,] D)
    components: Tensor  # ([B,] K, D)
    mixing: Tensor  # ([B,] D, K); with all components, the input is `points @ mixing.T + mean`
    n_iter: Tensor  # ([B]) int64
    converged: Tensor  # ([B]) bool

    def project(self, points: Tensor, *, valid: Tensor | None = None) -> Tensor:
        """Unmix other (M, D) or (B, M, D) points. A fit without a batch axis serves every item."""
        return project(points, valid, self.mean, self.components)


@public
def ica(
    points: Tensor,
    n_components: int | None = None,
    *,
    max_iter: int = 200,
    tol: float = 1e-6,
    seed: int = 0,
    weights: Tensor | None = None,
    valid: Tensor | None = None,
) -> ICA:
    """Separate points into independent sources, by symmetric FastICA with log cosh (Hyvärinen 1999).

    Each source is signed so that its largest entry in `mixing` is positive.

    Args:
        points: (N, D), or (B, N, D) for a fit of each item.
        n_components: how many principal components to unmix. By default, the smaller of N and D.
        max_iter: the most iterations.
        tol: an item stops once no direction turns by more than this, as 1 - |cos θ|.
        seed: of the starting directions.
        weights: (N,) or (B, N). A point of weight 2 counts as two.
        valid: bool, likewise. Other points influence nothing, and come out as 0.

    >>> sources = torch.cartesian_prod(torch.tensor([-1.0, 1]), torch.tensor([-1.0, 0, 1]))
    >>> mixed = sources @ torch.tensor([[2.0, 1], [1, 3]])
    >>> ica(mixed).points[:, 0].round()
    tensor([-1., -1., -1.,  1.,  1.,  1.])
    """
    checked = check_points(points, weights, valid)
    max_iter, tol = check_integer("max_iter", max_iter, minimum=1), check_number("tol", tol)
    seed = check_seed(seed)
    mean, axes, variances, scales = principal_axes(checked, n_components, whiten=True)
    whitening, kept, shares = axes * scales[..., None], scales > 0, shares_of(checked)
    white = apply_matrix(checked, mean, whitening, out=float64_like(checked.values, kept.shape[1]))

    start = uniform_draws(seed, kept.shape[1], kept.shape[1], device=white.device) - 0.5
    rotation, n_iter, converged = _rotate(white, shares, _orthogonalized(start, kept), kept, max_iter, tol)
    contrast = torch.where(kept, _non_gaussianity(white, shares, rotation), -1)
    rotation = rotation.take_along_dim(contrast.argsort(dim=1, descending=True, stable=True)[..., None], dim=1)

    patterns = rotation @ (axes * variances.sqrt()[..., None])  # (B, K, D) what each source adds to the input
    signs = leading_signs(patterns)[..., None]
    components = signs * rotation @ whitening
    sources = apply_matrix(checked, mean, components)
    return checked.as_given(ICA(sources, mean, components, (signs * patterns).mT, n_iter, converged))


def _rotate(
    white: Tensor, shares: Tensor, rotation: Tensor, kept: Tensor, max_iter: int, tol: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Iterate from a (B, K, K) rotation. Return it, with each item's iterations and whether it converged."""
    running = kept.any(1)
    n_iter = torch.zeros_like(running, dtype=torch.int64)
    weighted = (white * shares[..., None]).contiguous()
    parts = [(white[:, rows], weighted[:, rows], shares[:, rows, None]) for rows in row_slices(white)]
    for iteration in range(max_iter):
        if iteration % STEPS_PER_WAIT == 0 and not running.any():
            break
        turned = _orthogonalized(_fixed_point_step(parts, rotation).add_(rotation, alpha=NUDGE), kept)
        is_turning = kept & (1 - (turned * rotation).sum(2).abs() > tol)
        rotation = torch.where(running[:, None, None], turned, rotation)
        n_iter += running
        running &= is_turning.any(1)
    return rotation, n_iter, ~running


def _fixed_point_step(parts: list[tuple[Tensor, Tensor, Tensor]], rotation: Tensor) -> Tensor:
    """Return E[x g(w·x)] - E[g'(w·x)] w for each row w, with g = tanh and so g' = 1 - g²."""
    step = -rotation
    for white, weighted, shares in parts:
        squashed = (rotation @ white.mT).tanh_()  # (B, K, n)
        step.baddbmm_(squashed, weighted).addcmul_(squashed.square_() @ shares, rotation)
    return step


def _orthogonalized(matrix: Tensor, kept: Tensor) -> Tensor:
    """Return the nearest orthogonal matrix within the (B, K) kept rows and columns, and zero outside them.

    An SVD would make the host wait. Newton's iteration averages a matrix with its inverse transpose instead, scaled
    so that nine steps bring all singular values to 1 (Byers and Xu, 2008).
    """
    within = kept[:, :, None] & kept[:, None]
    matrix = matrix * within + torch.diag_embed(~kept)
    matrix /= torch.linalg.matrix_norm(matrix, keepdim=True)
    low, high = LEAST_SINGULAR, 1.0  # bounds on the singular values
    while high - low > 1e-15:
        scale = (low * high) ** -0.5
        matrix = torch.add(matrix * (scale / 2), torch.linalg.inv_ex(matrix).inverse.mT, alpha=0.5 / scale)
        low, high = 1.0, (scale * high + 1 / (scale * high)) / 2
    return matrix * within


def _non_gaussianity(white: Tensor, shares: Tensor, rotation: Tensor) -> Tensor:
    """Return |E log cosh s - E log cosh z| of each source s, (B, K)."""
    total = rotation.new_zeros(rotation.shape[:2])
    for rows in row_slices(white):
        sources = rotation @ white[:, rows].mT
        total += (sources.logaddexp(-sources) @ shares[:, rows, None])[..., 0]  # log 2 cosh, which cannot overflow
    return (total - math.log(2) - GAUSSIAN_LOG_COSH).abs()
