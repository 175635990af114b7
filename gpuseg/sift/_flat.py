"""The keypoints of a whole batch as one flat list, and the ways to and from padded `Keypoints`."""

from typing import NamedTuple

import torch
from torch import Tensor

from gpuseg._core.inputs import check_same_device
from gpuseg.sift._keypoints import Keypoints
from gpuseg.sift._sets import check_keypoints


class FlatKeypoints(NamedTuple):
    """N keypoints with the fields of `Keypoints`, and no padding."""

    xy: Tensor
    scale: Tensor
    angle: Tensor
    response: Tensor
    descriptors: Tensor
    item: Tensor  # (N,) int64, the image of each

    def take(self, index: Tensor) -> "FlatKeypoints":
        return FlatKeypoints(*(field.index_select(0, index) for field in self))

    def keep(self, chosen: Tensor) -> "FlatKeypoints":
        return self.take(chosen.nonzero()[:, 0])


def upright_rows(item: Tensor, xy: Tensor, scale: Tensor, response: Tensor) -> FlatKeypoints:
    """Return keypoints that have no angle or descriptor yet."""
    return FlatKeypoints(xy, scale, torch.zeros_like(scale), response, xy.new_zeros(len(xy), 0), item)


def _ranks(item: Tensor) -> Tensor:
    """Return each row's place in its own image, for rows sorted by image."""
    item = item.contiguous()
    return torch.arange(len(item), device=item.device) - torch.searchsorted(item, item)


def strongest(rows: FlatKeypoints, limit: int | None = None) -> FlatKeypoints:
    """Sort by image and then by falling response, and keep at most `limit` in each image. Ties keep their order."""
    order = rows.response.argsort(descending=True, stable=True)
    rows = rows.take(order[rows.item[order].argsort(stable=True)])
    return rows if limit is None else rows.keep(_ranks(rows.item) < limit)


def pack(rows: FlatKeypoints, batch: int, length: int | None = None, *, single: bool = False) -> Keypoints:
    """Pad rows that are sorted by image to `length` in each of `batch` images, or to the most that any has."""
    rank = _ranks(rows.item)
    if length is None:
        length = int(rank.max()) + 1 if len(rank) else 0
    fields = []
    for field in (*rows[:-1], torch.ones_like(rows.item, dtype=torch.bool)):
        padded = field.new_zeros(batch, length, *field.shape[1:]).index_put_((rows.item, rank), field)
        fields.append(padded[0] if single else padded)
    return Keypoints(*fields)


def unpack(keypoints: Keypoints, levels: Tensor) -> FlatKeypoints:
    """Check a caller's keypoints against an octave of their pyramid, and return the valid ones, undescribed."""
    batch = check_keypoints("keypoints", keypoints)
    if (shape := keypoints.valid.shape)[:-1] != levels.shape[:-3]:
        expected = "(K,)" if levels.ndim == 3 else f"({len(levels)}, K)"
        raise ValueError(f"keypoints.valid must be {expected} to match the pyramid, got {tuple(shape)}")
    check_same_device("keypoints", batch.valid, "the pyramid", levels)
    item, slot = batch.valid.nonzero(as_tuple=True)
    xy, scale, angle, response = (field[item, slot].float() for field in batch[:4])
    if not (xy.isfinite().all(1) & angle.isfinite() & scale.isfinite() & (scale > 0)).all():
        raise ValueError("keypoints must have a finite xy and angle and a finite scale above 0, or be marked not valid")
    return upright_rows(item, xy, scale, response)._replace(angle=angle)
