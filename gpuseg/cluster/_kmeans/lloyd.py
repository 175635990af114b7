"""Lloyd's iterations, in which each item of a batch stops on its own."""

from functools import reduce

import torch
from torch import Tensor

from gpuseg.cluster._frame import CenteredFrame
from gpuseg.ops.points.centers import Progress, label_and_sum, move_centers, sum_columns, sum_terms, weighted_terms
from gpuseg.ops.points.duplicates import are_repeats, first_copies
from gpuseg.ops.points.nearest import (
    WIDE,
    centers_of,
    is_cache_bound,
    nearest_columns,
    pick,
    score_rows,
    spans,
    withdraw_,
)

LIGHTEST_AMENDED = 1e-7  # a share of the weight; the sums of a lighter cluster might be little but rounding
SAME_CENTER = 1e-9  # relative; rounding leaves the means of copies of one point nearer than this


def lloyd(frame: CenteredFrame, centers: Tensor, max_iter: int, tol: float) -> tuple[Tensor, Tensor, Tensor]:
    """Improve (B, K, D) float64 centres in the frame. Return them, the (B,) iterations, and which converged.

    Refilling empty clusters takes a sort, so it is done only after the host has seen one. Until then its item
    stands still, and so the result does not depend on when the host looks.

    Centres coincide only at the start or after a refill. All but the first are then kept empty, to be refilled.
    """
    least_shift = tol * frame.variance / centers.shape[2]
    no_points = frame.shares.amax(1) == 0
    n_iter = torch.zeros_like(no_points, dtype=torch.int64)
    state = Progress(centers, score_rows(centers).to(frame.dtype), n_iter, no_points, ~no_points, no_points)
    origin = frame.origin if frame.cosine else None
    labels = torch.empty_like(frame.shares, dtype=torch.int64)
    sums, rounds, refilling, going_on = None, 0, False, max_iter > 0
    first = _first_alike(frame, centers)
    spare = are_repeats(first)
    while going_on:
        sums = _relabel_(frame, withdraw_(state.rows, spare), labels, sums)
        refilled, was_running = None, state.running
        if refilling:
            refilled = _refill_(frame, state.centers, labels, sums[..., -1] == 0)
            sums = _sums(frame, labels, centers.shape[1])
        state = move_centers(sums, state, origin, refilled, least_shift, max_iter)
        if refilled is not None:
            first = torch.where((refilled & was_running)[:, None], _first_alike(frame, state.centers), first)
            spare = are_repeats(first)
        rounds += 1
        if frame.is_time_to_wait(rounds) or rounds == max_iter:
            going_on, refilling = torch.stack([state.running, state.stalled]).any(1).tolist()
    return pick(state.centers, first), state.n_iter, state.converged


def _first_alike(frame: CenteredFrame, centers: Tensor) -> Tensor:
    """Return the (B, K) first centre from which each differs by rounding alone."""
    tolerance = max(SAME_CENTER, 4 * torch.finfo(frame.dtype).eps)
    return first_copies(centers + frame.origin if frame.cosine else centers, tolerance)


def _relabel_(frame: CenteredFrame, rows: Tensor, labels: Tensor, earlier_sums: Tensor | None) -> Tensor:
    """Write each point's nearest centre over the (B, N) labels, and return their `_sums`.

    Weighting every point anew would take the CPU longer than labelling it. So it keeps narrow points weighted,
    and of wide ones it visits only those that change cluster.
    """
    count, width = rows.shape[1], rows.shape[2] - 1
    if is_cache_bound(rows.device) and width >= WIDE and earlier_sums is not None:
        before = labels.clone()
        for span, columns in frame:
            nearest_columns(rows, columns, labels[:, span])
        return _amend_(earlier_sums, frame, before, labels)
    if is_cache_bound(rows.device) and width < WIDE and frame.terms:
        parts = (
            sum_terms(terms, nearest_columns(rows, columns, labels[:, span]), count)
            for (span, columns), terms in zip(frame, frame.terms, strict=True)
        )
    else:
        parts = (label_and_sum(rows, columns, frame.shares[:, span], labels[:, span])[1] for span, columns in frame)
    return reduce(Tensor.add_, parts)


def _amend_(sums: Tensor, frame: CenteredFrame, before: Tensor, after: Tensor) -> Tensor:
    """Turn the sums of the (B, N) labels `before` into those of the labels `after`."""
    batch, count, width = sums.shape
    changed = before != after
    moved = changed.any(0).nonzero()[:, 0]
    for span in spans(moved.expand(batch, -1)[..., None], 12 * width):
        index = moved[span]
        terms = weighted_terms(frame.columns_at(index), frame.shares[:, index] * changed[:, index])
        sums.add_(sum_terms(terms, after[:, index], count)).sub_(sum_terms(terms, before[:, index], count))
    return sums if (sums[..., -1] > LIGHTEST_AMENDED).all() else _sums(frame, after, count)


def _sums(frame: CenteredFrame, labels: Tensor, count: int) -> Tensor:
    """Return (B, K, D + 1): each cluster's weighted sum of points, then its weight."""
    parts = (sum_columns(columns, frame.shares[:, span], labels[:, span], count) for span, columns in frame)
    return reduce(Tensor.add_, parts)


def _refill_(frame: CenteredFrame, centers: Tensor, labels: Tensor, empty: Tensor) -> Tensor:
    """Give the (B, K) empty clusters the points farthest from their centres. Say also which items had any to give."""
    centers = centers.to(frame.dtype)
    distances = torch.empty_like(frame.shares)
    for span, columns in frame:
        distances[:, span] = centers_of(centers, labels[:, span]).sub_(columns[:, :-1]).square_().sum(1)
    resolution = 16 * torch.finfo(frame.dtype).eps * frame.norms  # a point this near is on its centre
    if frame.cosine:  # centres are rounded as unit vectors, however near the origin they lie
        resolution += SAME_CENTER**2
    distances *= (distances > resolution) & (frame.shares > 0)

    most = min(empty.shape[1], distances.shape[1])
    distances, farthest = (ranked[:, :most] for ranked in distances.sort(dim=1, descending=True, stable=True))
    is_empty, clusters = (ranked[:, :most] for ranked in empty.byte().sort(dim=1, descending=True, stable=True))
    moves = is_empty.bool() & (distances > 0)
    labels.scatter_(1, farthest, torch.where(moves, clusters, labels.gather(1, farthest)))
    return moves.any(1)
