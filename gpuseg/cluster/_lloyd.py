"""Lloyd's iterations, in which each item of a batch stops on its own."""

import torch
from torch import Tensor

from gpuseg.cluster._frame import Frame
from gpuseg.ops.nearest import centers_of, nearest_columns, score_rows, sum_columns, unit


def lloyd(frame: Frame, centers: Tensor, max_iter: int, tol: float) -> tuple[Tensor, Tensor, Tensor]:
    """Improve (B, K, D) float64 centres in the frame. Return them, the (B,) iterations, and which converged.

    Refilling empty clusters takes a sort, so it is done only after the host has seen one. Until then its item
    stands still, and so the result does not depend on when the host looks.
    """
    batch, count, width = centers.shape
    least_shift = tol * frame.variance / width
    n_iter = torch.zeros(batch, dtype=torch.int64, device=centers.device)
    converged = frame.shares.amax(1) == 0
    running = ~converged
    labels = torch.empty_like(frame.shares, dtype=torch.int64)
    rounds, refilling, going_on = 0, False, max_iter > 0
    while going_on:
        rows = score_rows(centers).to(frame.dtype)
        for span, columns in frame:
            nearest_columns(rows, columns, out=labels[:, span])
        sums = _sums(frame, labels, count)
        empty = sums[..., -1] == 0
        has_empty = empty.any(1) & running
        if refilling:
            refilled = _refill_(frame, centers, labels, empty)
            sums, advancing = _sums(frame, labels, count), running
            may_stop = advancing & ~refilled
        else:
            may_stop = advancing = running & ~has_empty

        moved = _means(frame, sums, centers)
        converged |= may_stop & ((moved - centers).square_().sum((1, 2)) <= least_shift)
        centers = torch.where(advancing[:, None, None], moved, centers)
        n_iter += advancing
        running = ~converged & (n_iter < max_iter)
        rounds += 1
        if frame.is_time_to_wait(rounds) or rounds == max_iter:
            going_on, refilling = map(bool, torch.stack([running, has_empty]).any(1))
    return centers, n_iter, converged


def _sums(frame: Frame, labels: Tensor, count: int) -> Tensor:
    """Return (B, K, D + 1): each cluster's weighted sum of points, then its weight."""
    sums = frame.origin.new_zeros(len(frame.origin), count, frame.origin.shape[2] + 1)
    for span, columns in zip(frame.spans, frame.weighted(), strict=True):
        sums += sum_columns(columns, labels[:, span], count)
    return sums


def _means(frame: Frame, sums: Tensor, previous: Tensor) -> Tensor:
    """Return each cluster's mean, or its previous centre if it has none."""
    mass = sums[..., -1:]
    if frame.cosine:
        directions = unit(sums[..., :-1] + mass * frame.origin)
        return torch.where(directions.any(2, keepdim=True), directions - frame.origin, previous)
    return torch.where(mass > 0, sums[..., :-1] / mass, previous)


def _refill_(frame: Frame, centers: Tensor, labels: Tensor, empty: Tensor) -> Tensor:
    """Give the (B, K) empty clusters the points farthest from their centres. Say also which items had any to give."""
    centers = centers.to(frame.dtype)
    distances = torch.empty_like(frame.shares)
    for span, columns in frame:
        distances[:, span] = centers_of(centers, labels[:, span]).sub_(columns[:, :-1]).square_().sum(1)
    resolution = 16 * torch.finfo(frame.dtype).eps * frame.norms  # a point this near is on its centre
    distances *= (distances > resolution) & (frame.shares > 0)

    most = min(empty.shape[1], distances.shape[1])
    distances, farthest = (ranked[:, :most] for ranked in distances.sort(dim=1, descending=True, stable=True))
    is_empty, clusters = (ranked[:, :most] for ranked in empty.byte().sort(dim=1, descending=True, stable=True))
    moves = is_empty.bool() & (distances > 0)
    labels.scatter_(1, farthest, torch.where(moves, clusters, labels.gather(1, farthest)))
    return moves.any(1)
