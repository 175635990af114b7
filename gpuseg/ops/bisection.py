"""Splits many clusters in two at once, by passes over all their points together."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from gpuseg.ops.sums import add_rows_

POWER_STEPS = 4  # toward the principal direction; 2-means then moves the plane anyway
STEPS_PER_WAIT = 4
SETTLED = 0.005  # 2-means has settled when a step moves less than this share of a cluster's weight
TINY = torch.finfo(torch.float64).tiny


class Clusters(NamedTuple):
    """The n points of `total` clusters. A side is (n,) bool, and a plane (total, D + 1) with its offset last."""

    coordinates: Tensor  # (n, D + 1) float64: the point less its cluster's mean, then 1
    weights: Tensor  # (n,) float64
    cluster: Tensor  # (n,) int64
    total: int

    @staticmethod
    def centered(values: Tensor, weights: Tensor, cluster: Tensor, total: int) -> "Clusters":
        """Centre (n, D) values. Means are summed from one of the points, so that duplicates come out as exactly 0."""
        clusters = Clusters(pad(values.double(), (0, 1), value=1), weights, cluster, total)
        offsets = clusters.coordinates[:, :-1]
        offsets -= clusters.spread(offsets.index_select(0, clusters.first(weights > 0)))
        offsets -= clusters.spread(_means(clusters.sum(clusters.weighted())))
        return clusters

    def take(self, points: Tensor) -> "Clusters":
        coordinates, weights, cluster = (field.index_select(0, points) for field in self[:3])
        return Clusters(coordinates, weights, cluster, self.total)

    def spread(self, per_cluster: Tensor) -> Tensor:
        return per_cluster.index_select(0, self.cluster)

    def weighted(self) -> Tensor:
        return self.coordinates * self.weights[:, None]

    def sum(self, rows: Tensor) -> Tensor:
        return add_rows_(rows.new_zeros(self.total, *rows.shape[1:]), self.cluster, rows)

    def sum_by_side(self, rows: Tensor, side: Tensor) -> Tensor:
        """Return the (total, 2, ...) sums of (n, ...) rows."""
        totals = rows.new_zeros(2 * self.total, *rows.shape[1:])
        return add_rows_(totals, torch.add(side, self.cluster, alpha=2), rows).unflatten(0, (self.total, 2))

    def count_by_side(self, side: Tensor) -> Tensor:
        """Return the (total, 2) numbers of points that have weight."""
        return self.sum_by_side((self.weights > 0).long(), side)

    def greatest(self, values: Tensor) -> Tensor:
        """Return each cluster's greatest of (n,) values, none of which is negative."""
        return values.new_zeros(self.total).scatter_reduce_(0, self.cluster, values, "amax")

    def first(self, is_chosen: Tensor) -> Tensor:
        """Return the index of each cluster's first chosen point, or any valid index if it has none."""
        from_end = torch.arange(len(is_chosen) - 1, -1, -1, device=is_chosen.device)
        return len(is_chosen) - 1 - self.greatest(from_end * is_chosen)

    def squared_radii(self) -> Tensor:
        """Return each point's squared distance to the mean, or 0 if it has no weight."""
        return self.coordinates[:, :-1].square().sum(1).mul_(self.weights > 0)

    def above(self, plane: Tensor) -> Tensor:
        """Return each point's signed distance above its cluster's plane, times the length of the normal."""
        return self.spread(plane).mul_(self.coordinates).sum(1)

    def along(self, direction: Tensor) -> Tensor:
        """Return each point's product with its cluster's (total, D) direction, scaled to a largest entry of 1."""
        return self.above(pad(direction / direction.abs().amax(1, keepdim=True).clamp_(min=TINY), (0, 1)))


def bisect(clusters: Clusters, squared_radii: Tensor, quota: Tensor, max_iter: int) -> Tensor:
    """Return the side of each point, in clusters that all have some inertia. No side is without weight.

    The split is the better of two runs of 2-means: from a cut across the principal direction, and, since a round
    cluster has none, from a cut across the direction of its farthest point. If that leaves a side with
    fewer points than the cluster's `quota`, which is from 1 to half of them, another is found.
    """
    farthest = clusters.first(squared_radii == clusters.spread(clusters.greatest(squared_radii)))
    to_farthest = clusters.coordinates[:, :-1].index_select(0, farthest)
    directions = _principal_directions(clusters, to_farthest), to_farthest
    side, other = (_two_means(clusters, clusters.along(direction) > 0, max_iter) for direction in directions)
    # The same split with its sides swapped must not win by rounding.
    is_better = ward_distances(clusters, other) > ward_distances(clusters, side) * (1 + 1e-9)
    side = torch.where(clusters.spread(is_better), other, side)

    is_short = clusters.count_by_side(side).amin(1) < quota
    points = clusters.spread(is_short).nonzero()[:, 0]
    if len(points):
        side[points] = _fuller_sides(clusters.take(points), quota, max_iter)
        has_failed = clusters.count_by_side(side).amin(1) == 0  # only through rounding, but the caller must end
        is_farthest = torch.zeros_like(side).index_fill_(0, farthest, True)
        side = torch.where(clusters.spread(has_failed), is_farthest, side)
    return side


def ward_distances(clusters: Clusters, side: Tensor) -> Tensor:
    """Return √(2 x the inertia that each split removes)."""
    sums = clusters.sum_by_side(clusters.weighted(), side)
    (low, high), (low_weight, high_weight) = _means(sums).unbind(1), sums[..., -1].unbind(1)
    return ((high - low).square_().sum(1) * (2 * low_weight / (low_weight + high_weight) * high_weight)).sqrt_()


def _means(sums: Tensor) -> Tensor:
    return sums[..., :-1] / sums[..., -1:].clamp(min=TINY)


def _principal_directions(clusters: Clusters, direction: Tensor) -> Tensor:
    """Run power iteration from (total, D) directions, without forming a covariance."""
    weighted = clusters.weighted()[:, :-1]
    for _ in range(POWER_STEPS):
        direction = clusters.sum(weighted * clusters.along(direction)[:, None])
    return direction


def _two_means(clusters: Clusters, side: Tensor, max_iter: int) -> Tensor:
    """Run Lloyd's iteration from `side`. Every few steps, the clusters that have settled are left behind."""
    result, points = side.clone(), torch.arange(len(side), device=side.device)
    for done in range(0, max_iter, STEPS_PER_WAIT):
        weighted = clusters.weighted()
        for _ in range(min(STEPS_PER_WAIT, max_iter - done)):
            before, side = side, _nearer_sides(clusters, weighted, side)
        result.index_copy_(0, points, side)
        stayed, moved = clusters.sum_by_side(clusters.weights, side != before).unbind(1)
        is_moving = moved > SETTLED * stayed
        staying = clusters.spread(is_moving).nonzero()[:, 0]
        if len(staying) == 0:
            break
        if len(staying) < len(side):
            clusters, side, points = clusters.take(staying), side[staying], points[staying]
            number = is_moving.cumsum(0) - 1
            clusters = clusters._replace(cluster=clusters.spread(number), total=min(clusters.total, len(staying)))
    return result


def _nearer_sides(clusters: Clusters, weighted: Tensor, side: Tensor) -> Tensor:
    low, high = _means(clusters.sum_by_side(weighted, side)).unbind(1)
    normal = high - low
    offset = (low + high).mul_(normal).sum(1, keepdim=True).mul_(-0.5)
    return clusters.above(torch.cat([normal, offset], dim=1)) > 0


def _fuller_sides(clusters: Clusters, quota: Tensor, max_iter: int) -> Tensor:
    """Try 2-means from an even start, which keeps groups whole; failing that, split off the `quota` outermost."""
    counts = clusters.sum((clusters.weights > 0).long())
    outer_half = _outermost(clusters, clusters.coordinates[:, :-1], counts // 2, counts)
    even = _two_means(clusters, outer_half, max_iter)
    core = _means(clusters.sum_by_side(clusters.weighted(), outer_half)[:, 0])  # outliers do not drag this mean
    forced = _outermost(clusters, clusters.coordinates[:, :-1] - clusters.spread(core), quota, counts)
    return torch.where(clusters.spread(clusters.count_by_side(even).amin(1) >= quota), even, forced)


def _outermost(clusters: Clusters, offsets: Tensor, wanted: Tensor, counts: Tensor) -> Tensor:
    """Mark the `wanted` longest of each cluster's (n, D) offsets, or about as many: duplicates stay together."""
    tilt = torch.arange(1, 1 + offsets.shape[1], dtype=offsets.dtype, device=offsets.device).sin_().mul_(1e-6)
    lengths = torch.linalg.vector_norm(offsets, dim=1).add_((offsets * tilt).sum(1))  # the tilt breaks ties
    has_weight = clusters.weights > 0
    order = lengths.argsort(descending=True)
    by_cluster = torch.where(has_weight, clusters.cluster, clusters.total).index_select(0, order)
    ranked = lengths.index_select(0, order.index_select(0, by_cluster.argsort(stable=True)))
    start = counts.cumsum(0) - counts
    longest, next_after = (ranked[clusters.spread(rank)] for rank in (start, start + wanted))
    return (lengths > next_after) | (lengths >= longest)
