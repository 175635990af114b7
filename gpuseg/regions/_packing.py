"""Per-region tables in their two forms: padded to (B, R, ...), or packed into (rows, ...) with a count per map."""

import torch
from torch import Tensor

from gpuseg._core import inputs
from gpuseg._core.batch import Tables, Tensors
from gpuseg._core.calls import public
from gpuseg._core.chunks import Chunk
from gpuseg.regions._rows import find_rows
from gpuseg.regions._sums import SIGNED
from gpuseg.regions._tables import check_num_regions, check_table_fits, label_batch


@public
def count_rows(labels: Tensors) -> Tensor | list[Tensor]:
    """Return the (B,) int64 rows that each map takes in a table: its number of regions, if its labels have no gaps.

    >>> count_rows(torch.tensor([[[0, 1, 2]], [[0, 0, -1]]])).tolist()
    [3, 1]
    """

    def stage(chunk: Chunk) -> tuple[Tables, Tensor]:
        counts = find_rows(chunk).counts
        return [counts], counts

    return label_batch(labels).tables(stage, bytes_per_pixel=48)


@public
def pack(padded: Tensor, counts: Tensor) -> Tensor:
    """Join the first (B,) `counts` rows of each item of (B, R, ...) into (sum of counts, ...), differentiably.

    >>> pack(torch.tensor([[1, 2, 3], [4, 0, 0]]), torch.tensor([3, 1])).tolist()
    [1, 2, 3, 4]
    """
    padded = inputs.check_tensor("padded", padded)
    counts, most, _ = _check_counts(counts, "padded", padded)
    if padded.ndim < 2 or len(padded) != len(counts) or padded.shape[1] < most:
        raise ValueError(
            f"padded must be ({len(counts)}, R, ...) with R at least {most} to match counts, got {tuple(padded.shape)}"
        )
    if padded.dtype in SIGNED:
        return pack(padded.view(SIGNED[padded.dtype]), counts).view(padded.dtype)
    return padded[_is_row(counts, padded.shape[1])]


@public
def unpack(packed: Tensor, counts: Tensor, *, num_regions: int | None = None) -> Tensor:
    """Undo `pack`: return (B, R, ...), zero in the padding. R is `num_regions`, or the largest count.

    >>> unpack(torch.tensor([1, 2, 3, 4]), torch.tensor([3, 1])).tolist()
    [[1, 2, 3], [4, 0, 0]]
    """
    packed, num_regions = inputs.check_tensor("packed", packed), check_num_regions(num_regions)
    counts, most, total = _check_counts(counts, "packed", packed)
    if packed.shape[:1] != (total,):
        raise ValueError(f"packed must have {total} rows, the sum of counts, got shape {tuple(packed.shape)}")
    if num_regions is not None and num_regions < most:
        raise ValueError(f"num_regions must be at least {most}, the largest count, got {num_regions}")
    shape = (len(counts), most if num_regions is None else num_regions, *packed.shape[1:])
    check_table_fits(shape, packed.device)
    if packed.dtype in SIGNED:
        return unpack(packed.view(SIGNED[packed.dtype]), counts, num_regions=num_regions).view(packed.dtype)
    return packed.new_zeros(shape).index_put_((_is_row(counts, shape[1]),), packed)


def _is_row(counts: Tensor, width: int) -> Tensor:
    return torch.arange(width, device=counts.device) < counts[:, None]


def _check_counts(value: object, table_name: str, table: Tensor) -> tuple[Tensor, int, int]:
    """Return the counts as int64, with their maximum and their sum."""
    counts = inputs.check_integer_tensor("counts", value).long()
    inputs.check_same_device("counts", counts, table_name, table)
    if counts.ndim != 1:
        raise ValueError(f"counts must be (B,), as count_rows gives for a batch, got {tuple(counts.shape)}")
    least, most, total = torch.stack([*counts.aminmax(), counts.sum()]).tolist() if len(counts) else (0, 0, 0)
    if least < 0:
        raise ValueError(f"counts must be at least 0, got {least}")
    return counts, most, total
