"""The two nearest descriptors to each of a set, found block by block."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from gpuseg._core.memory import block_length
from gpuseg.ops.points.nearest import pick

FOLD = 16  # scores that one vectorised minimum stands for
SHORTEST_BLOCK = 128  # queries; below this a matrix product idles


def two_nearest(queries: Tensor, candidates: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (B, N, 2) index and float64 distance of the nearest (B, K, D) candidates to (B, N, D) queries.

    Only candidates that are (B, K) `valid` count, and a missing one is infinitely far. Candidates are ranked by a
    float64 product, and the two distances then come from differences, so equal descriptors are at exactly 0.
    """
    batch, count, _ = queries.shape
    spare = -valid.shape[1] % (2 * FOLD) if valid.shape[1] else 2 * FOLD
    candidates, valid = pad(candidates, (0, 0, 0, spare)).double(), pad(valid, (0, spare))
    half_norms = candidates.square().sum(2).div_(2).masked_fill_(~valid, torch.inf)[:, None]
    step = block_length(queries.device, 8 * max(batch, 1) * max(valid.shape[1], 512), count, SHORTEST_BLOCK)

    index = queries.new_empty(batch, count, 2, dtype=torch.int64)
    distance = queries.new_empty(batch, count, 2, dtype=torch.float64)
    for start in range(0, count, step):
        rows = queries[:, start : start + step].double()
        least, nearest = _two_least(torch.baddbmm(half_norms, rows, candidates.mT, alpha=-1))  # |c|² / 2 - q·c
        differences = pick(candidates, nearest.flatten(1)).unflatten(1, (rows.shape[1], 2)).sub_(rows[:, :, None])
        index[:, start : start + step] = nearest
        distance[:, start : start + step] = differences.square_().sum(3).sqrt_().masked_fill_(least.isinf(), torch.inf)
    return index, distance


def _two_least(scores: Tensor) -> tuple[Tensor, Tensor]:
    """Return `scores.topk(2, largest=False)` for (B, n, K): those two lie in the two groups with the least minima."""
    groups = scores.shape[2] // FOLD
    best_groups = scores.unflatten(2, (FOLD, groups)).amin(2).topk(2, largest=False).indices
    columns = (best_groups[..., None] + groups * torch.arange(FOLD, device=scores.device)).flatten(2)
    least, which = scores.gather(2, columns).topk(2, largest=False)
    return least, columns.gather(2, which)
