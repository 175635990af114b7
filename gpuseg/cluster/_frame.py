"""How k-means and mixtures walk through points: in blocks, measured from their mean."""

from collections.abc import Iterator
from functools import cached_property, reduce

import torch
from torch import Tensor

from gpuseg._core.points import Points, Record
from gpuseg.ops.points.centers import weighted_terms
from gpuseg.ops.points.nearest import WIDE, as_columns, pick, spans, unit

KEPT_BYTES = 3 * 2**28  # blocks are kept between passes up to this size, and beyond it made again on each
ROUNDS_PER_WAIT = 4


class CenteredFrame:
    """The points of B items less each item's weighted mean, as blocks of (B, D + 1, n) columns that end in 1.

    With `cosine`, points are first scaled to unit length, and those that are zero lose their weight.
    """

    def __init__(self, points: Points, dtype: torch.dtype, bytes_per_point: int, cosine: bool = False) -> None:
        self.values, self.dtype, self.cosine = points.values, dtype, cosine
        self.spans = spans(self.values, bytes_per_point)
        weights = points.weights.to(torch.float64, copy=True, memory_format=torch.contiguous_format)
        if cosine:
            weights *= self.values.any(2)
        weights /= weights.sum(1, keepdim=True).clamp_(min=1e-300)
        parts = (_weighted_sum(self._prepared(self.values[:, span]), weights[:, span]) for span in self.spans)
        self.origin = reduce(Tensor.add_, parts).to(self.values.dtype).double()  # (B, 1, D)
        self.shares = weights.to(dtype)  # (B, N), summing to 1 or, with no point, to 0
        self._size = self.values.numel() + weights.numel()
        self._kept = list(self._make_blocks()) if self._size * dtype.itemsize <= KEPT_BYTES else None

    def __iter__(self) -> Iterator[tuple[slice, Tensor]]:
        return self._make_blocks() if self._kept is None else iter(self._kept)

    @cached_property
    def terms(self) -> list[Tensor] | None:
        """The blocks' `weighted_terms`, if there is room to keep them."""
        has_room = self._size * (self.dtype.itemsize + 8) <= KEPT_BYTES
        return [weighted_terms(columns, self.shares[:, span]) for span, columns in self] if has_room else None

    @cached_property
    def norms(self) -> Tensor:
        """(B, N) squared distances from the origin."""
        norms = torch.empty_like(self.shares)
        for span, columns in self:
            norms[:, span] = columns[:, :-1].square().sum(1)
        return norms

    @cached_property
    def variance(self) -> Tensor:
        """(B,) float64 weighted mean of the norms."""
        return (self.norms * self.shares).sum(1, dtype=torch.float64)

    def at(self, index: Tensor) -> Tensor:
        """Return the (B, M, D) float64 points at a (B, M) index."""
        return self.inside(pick(self.values, index))

    def columns_at(self, index: Tensor) -> Tensor:
        """Return the (B, D + 1, M) columns of all items at one (M,) index."""
        points = pick(self.values, index.expand(len(self.values), -1))
        return as_columns(self._prepared(points), self.origin, self.dtype)

    def inside(self, vectors: Tensor) -> Tensor:
        """Bring (B, M, D) vectors into the frame, in float64."""
        return self._prepared(vectors) - self.origin

    def is_time_to_wait(self, rounds: int) -> bool:
        """Whether the host should now ask if the items are done. Beside many blocks, a wait costs nothing."""
        return len(self.spans) > 1 or rounds % ROUNDS_PER_WAIT == 0

    def _prepared(self, vectors: Tensor) -> Tensor:
        return unit(vectors) if self.cosine else vectors

    def _make_blocks(self) -> Iterator[tuple[slice, Tensor]]:
        for span in self.spans:
            yield span, as_columns(self._prepared(self.values[:, span]), self.origin, self.dtype)


def _weighted_sum(points: Tensor, weights: Tensor) -> Tensor:
    """Return the (B, 1, D) sum of (B, n, D) points times (B, n) float64 weights."""
    if points.is_cuda and points.shape[2] < WIDE:  # so thin a product would leave most of the device idle
        return (points * weights[..., None]).sum(1, keepdim=True)
    return weights[:, None] @ points.double()


def at_least_one(points: Points) -> Points:
    """Give items of no points one that is not valid, so that every reduction has something to reduce."""
    batch, count, width = points.values.shape
    if count:
        return points
    values = points.values.new_zeros(batch, 1, width)
    return Points(values, values[..., 0], points.valid.new_zeros(batch, 1), points.single)


def per_item(condition: Tensor, chosen: Record, other: Record) -> Record:
    """Return a record with the items of `chosen` where a (B,) condition holds, and elsewhere those of `other`."""
    pairs = zip(chosen, other, strict=True)
    return type(chosen)(*(torch.where(condition.view(-1, *[1] * (a.ndim - 1)), a, b) for a, b in pairs))
