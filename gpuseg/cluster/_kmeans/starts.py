"""First centres for k-means. The draws skip points of no weight, so padding does not change them."""

import math
from functools import reduce

import torch
from torch import Tensor

from gpuseg._core.precision import matmul
from gpuseg._core.seeds import choose, uniform_draws
from gpuseg.cluster._frame import CenteredFrame
from gpuseg.ops.points.nearest import pick, score_rows, trial_costs

TIED = 1 + 1e-5  # costs within this ratio count as equal, so that rounding does not pick the winner


def nth_seed(seed: int, n: int) -> int:
    """Return the seed of a restart or an update, far from those of neighbouring seeds."""
    return (seed + n * 0x9E3779B1) % 2**63


def random_points(frame: CenteredFrame, count: int, seed: int) -> Tensor:
    """Return the (B, count) index of points drawn by weight without replacement, then the first of them again."""
    present = frame.shares > 0
    draws = uniform_draws(seed, present.shape[1], device=present.device).log_()
    keys = draws[present.cumsum(1).sub_(1)].div_(frame.shares).masked_fill_(~present, -torch.inf)
    best, index = keys.topk(min(count, keys.shape[1]))
    index = torch.where(best > -torch.inf, index, index[:, :1])
    return torch.cat([index, index[:, :1].expand(-1, count - index.shape[1])], 1)


def spread_points(frame: CenteredFrame, count: int, seed: int, closest: Tensor | None = None) -> Tensor:
    """Return the (B, count) index of greedy k-means++ centres (Arthur and Vassilvitskii, 2007).

    Each is the best of a few points drawn in proportion to their squared distance from the centres so far.
    `closest` holds those (B, N) distances if there are centres already, and is overwritten.
    """
    draws = uniform_draws(seed, count, 2 + int(math.log(count)), device=frame.shares.device)
    first = choose(frame.shares, draws[0, :1])
    chosen = [first] if closest is None else []
    newest = _rows_at(frame, first)
    if closest is None:
        closest = torch.full_like(frame.shares, torch.inf)
    for trial_draws in draws[len(chosen) :]:
        if chosen:
            _approach_(closest, frame, newest)
        chances = closest * frame.shares
        candidates = choose(chances, trial_draws)
        rows = _rows_at(frame, candidates)
        costs = _costs(closest, frame, rows)
        best = (costs <= TIED * costs.amin(1, keepdim=True)).byte().argmax(1, keepdim=True)
        winner, newest = candidates.gather(1, best), pick(rows, best)
        chosen.append(torch.where(chances.gather(1, winner) > 0, winner, first))  # else every point is a centre
    return torch.cat(chosen, 1)


def _rows_at(frame: CenteredFrame, index: Tensor) -> Tensor:
    return score_rows(frame.at(index)).to(frame.dtype)


def _approach_(closest: Tensor, frame: CenteredFrame, row: Tensor) -> None:
    """Lower the (B, N) squared distances to those from the centre of a (B, 1, D + 1) row."""
    for span, columns in frame:
        distances = matmul(row, columns)[:, 0].add_(frame.norms[:, span]).clamp_(min=0)
        closest[:, span].clamp_(max=distances)


def _costs(closest: Tensor, frame: CenteredFrame, rows: Tensor) -> Tensor:
    """Return the (B, T) mean squared distance that would remain with each of the rows as a centre."""
    costs = (
        trial_costs(rows, columns, frame.norms[:, span], closest[:, span], frame.shares[:, span])
        for span, columns in frame
    )
    return reduce(Tensor.add_, costs).clamp_(min=0)
