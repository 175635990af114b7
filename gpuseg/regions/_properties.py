"""The size and place of each region."""

from typing import NamedTuple

import torch
from torch import Tensor

from gpuseg._core.batch import Tables, Tensors
from gpuseg._core.calls import public
from gpuseg._core.chunks import Chunk
from gpuseg._core.labels import MASKED
from gpuseg._core.records import public_record
from gpuseg.ops.reduce.extremes import scatter_max_
from gpuseg.regions._rows import find_rows
from gpuseg.regions._tables import check_num_regions, check_table_fits, label_batch


@public_record
class Properties(NamedTuple):
    """One row for each region. Rows without pixels are zero, and their `label` is -1."""

    area: Tensor  # (B, R) int64, in pixels
    centroid: Tensor  # (B, R, 2) float32 (x, y), or (x, y, z), with pixel centres on integers
    box: Tensor  # (B, R, 4) int64 xyxy, or xyzxyz, end exclusive
    valid: Tensor  # (B, R) bool, whether the row has pixels
    label: Tensor  # (B, R) int64, the label that the row stands for


@public
def properties(labels: Tensors, *, num_regions: int | None = None) -> Properties | list[Properties]:
    """Measure the area, centroid and bounding box of every region.

    Args:
        labels: (H, W), (B, H, W), (B, D, H, W) or a list; -1 is masked.
        num_regions: R. By default, as many rows as the labels need.

    >>> found = properties(torch.tensor([[0, 1, 1], [0, 1, 1]]))
    >>> found.area.tolist(), found.centroid.tolist(), found.box.tolist()
    ([2, 4], [[0.0, 0.5], [1.5, 0.5]], [[0, 0, 1, 2], [1, 0, 3, 2]])
    """
    num_regions = check_num_regions(num_regions)

    def stage(chunk: Chunk) -> tuple[Tables, Tensor]:
        rows = find_rows(chunk, num_regions)
        check_table_fits((len(rows.of_pixel), rows.width, 8), rows.of_pixel.device)
        return measure_rows(rows.of_pixel, rows.width, chunk.labels), rows.counts

    def record(area: Tensor, centroid: Tensor, box: Tensor, valid: Tensor, label: Tensor) -> Properties:
        return Properties(area, centroid, box, valid, label.masked_fill(~valid, MASKED))

    return label_batch(labels).tables(stage, record, bytes_per_pixel=64)


def measure_rows(index: Tensor, width: int, labels: Tensor | None = None) -> Properties:
    """Measure (B, *size) int64 rows from -1 to `width` - 1, which stand for `labels` or for themselves.

    The work is on runs along x, which are far fewer than pixels, and in integers, which sum exactly.
    """
    batch, *size = index.shape
    starts_run = torch.ones_like(index, dtype=torch.bool, memory_format=torch.contiguous_format)
    torch.ne(index[..., 1:], index[..., :-1], out=starts_run[..., 1:])
    first = starts_run.flatten().nonzero()[:, 0]  # (runs,) pixels, numbered through the batch
    length = torch.cat([first[1:], first.new_full((1,), index.numel())])[: len(first)] - first
    rest, coordinates = first, []
    for extent in reversed(size):
        coordinates.append(rest % extent)
        rest = rest // extent
    slot = index.flatten().index_select(0, first).add_(rest, alpha=width + 1).add_(1)

    def table(rows: int, fill: int) -> Tensor:
        return index.new_full((rows, batch, width + 1), fill)

    start = torch.stack(coordinates)  # (dims, runs), x first
    end = start + 1
    end[0] += length - 1
    terms = torch.cat([length[None], (start + end - 1) * length])  # the area, and twice each first moment
    sums = table(len(terms), 0)
    sums.flatten(1).scatter_add_(1, slot.expand_as(terms), terms)
    sums = sums[..., 1:].movedim(0, 2)  # (B, R, 1 + dims)
    area, valid = sums[..., 0], sums[..., 0] > 0
    centroid = sums[..., 1:].double() / (2 * sums[..., :1].clamp(min=1))

    ends = torch.cat([-start, end, (index if labels is None else labels).flatten().index_select(0, first)[None]])
    largest = table(len(ends), torch.iinfo(torch.int64).min)
    largest[..., 0].fill_(torch.iinfo(torch.int64).max)  # which no masked run beats
    places = slot + batch * (width + 1) * torch.arange(len(ends), device=slot.device)[:, None]
    scatter_max_(largest.view(-1), places.flatten(), ends.flatten())
    largest = largest[..., 1:].movedim(0, 2)
    box = largest[..., :-1].where(valid[..., None], 0).abs_()
    return Properties(area, centroid.float(), box, valid, largest[..., -1].where(valid, MASKED))
