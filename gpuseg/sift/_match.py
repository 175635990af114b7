"""Matching descriptors by Lowe's ratio test."""

from typing import NamedTuple

import torch
from torch import Tensor

from gpuseg._core.calls import public
from gpuseg._core.chunks import Chunk
from gpuseg._core.parameters import check_flag, check_number, check_positive
from gpuseg._core.records import public_record
from gpuseg.ops.points.nearest import pick
from gpuseg.ops.reduce.extremes import scatter_min_
from gpuseg.sift._keypoints import Keypoints
from gpuseg.sift._neighbors import two_nearest
from gpuseg.sift._sets import KeypointSets, check_pairs, keypoint_batch


@public_record
class Matches(NamedTuple):
    """M matches of a pair, or of each of a batch, in the order of a's rows. Valid rows come first; padding is zero."""

    indices: Tensor  # (M, 2) int64: a row of a, and its row of b
    distance: Tensor  # (M,) float32, Euclidean, between the two descriptors
    ratio: Tensor  # (M,) float32: that distance over the distance to the second nearest of b
    valid: Tensor  # (M,) bool


@public
def match(a: KeypointSets, b: KeypointSets, ratio: float = 0.8, *, mutual: bool = False) -> Matches | list[Matches]:
    """Match each keypoint of `a` to its nearest in `b`, if that is under `ratio` times as far as the second nearest.

    This is the test of Lowe (IJCV 2004, section 7.1), on exact distances. It needs two keypoints in `b`.

    Args:
        a, b: `Keypoints` of one image, a batch or a list. One image goes with every item of the other side.
        ratio: above 0 and at most 1.
        mutual: also ask that no keypoint of `a` is nearer to the one of `b`; of equally near ones, the first stays.

    >>> def described(*rows):
    ...     ones = torch.ones(len(rows))
    ...     return Keypoints(torch.zeros(len(rows), 2), ones, ones, ones, torch.tensor(rows), ones.bool())
    >>> found = match(described([9.0], [5.0]), described([0.0], [10.0]))  # 5 is as near to 0 as to 10
    >>> found.indices.tolist(), found.distance.tolist()
    ([[0, 1]], [1.0])
    """
    ratio, mutual = check_ratio(ratio), check_flag("mutual", mutual)
    first, second = check_pairs(a, b)

    def stage(chunk: Chunk) -> tuple[Matches, Tensor]:
        matches = match_batch(first.select(chunk.items), second.select(chunk.items), ratio, mutual)
        return matches, matches.valid.sum(1)

    return keypoint_batch(first, second).tables(stage, Matches, bytes_per_pixel=4096)


def check_ratio(ratio: object) -> float:
    return check_number("ratio", check_positive("ratio", ratio), maximum=1)


def match_batch(a: Keypoints, b: Keypoints, ratio: float, mutual: bool) -> Matches:
    """Match two clean batches of equal length."""
    nearest, distances = two_nearest(a.descriptors, b.descriptors, b.valid)
    first, second = distances.unbind(2)
    rows = torch.arange(a.valid.shape[1], device=a.valid.device).expand_as(first)
    indices = torch.stack([rows, nearest[..., 0]], 2)
    passed = a.valid & (first < ratio * second) & second.isfinite()
    matches = _compact(Matches(indices, first, first / second, passed))
    if mutual and matches.valid.numel():
        matches = _compact(matches._replace(valid=_is_mutual(a, b, matches)))
    return matches._replace(distance=matches.distance.float(), ratio=matches.ratio.float())


def _is_mutual(a: Keypoints, b: Keypoints, matches: Matches) -> Tensor:
    row, column = matches.indices.unbind(2)
    back, distances = two_nearest(pick(b.descriptors, column), a.descriptors, a.valid)
    nearest = matches.valid & ((back[..., 0] == row) | (matches.distance <= distances[..., 0]))
    (batch, columns), unclaimed = b.valid.shape, a.valid.shape[1]
    target = column + columns * torch.arange(batch, device=column.device)[:, None]
    claim = row.masked_fill(~nearest, unclaimed)
    first = scatter_min_(claim.new_full((batch * columns,), unclaimed), target.flatten(), claim.flatten())
    return nearest & (first[target] == row)


def _compact(matches: Matches) -> Matches:
    """Bring the valid rows to the front, and drop the padding that no item needs."""
    length = int(matches.valid.sum(1).max()) if len(matches.valid) else 0
    order = (~matches.valid).argsort(dim=1, stable=True)[:, :length]
    valid = matches.valid.gather(1, order)
    distance, ratio = (field.gather(1, order).masked_fill_(~valid, 0) for field in (matches.distance, matches.ratio))
    return Matches(pick(matches.indices, order).mul_(valid[..., None]), distance, ratio, valid)
