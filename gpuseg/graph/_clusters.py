"""What Felzenszwalb-Huttenlocher merging knows of its clusters between passes."""

from typing import NamedTuple

import torch
from torch import Tensor


class Clusters(NamedTuple):
    """States that the sequential algorithm goes through. A number that no cluster has is of size 0."""

    size: Tensor  # (n,) int32
    limit: Tensor  # (n,) float32, the heaviest edge it accepts: the weight of its last merge plus k / size
    k: Tensor  # (n,) float32, or () for all

    def take(self, rows: Tensor) -> "Clusters":
        return Clusters(*(column.index_select(0, rows) if column.ndim else column for column in self))


def number_kept(kept: Tensor) -> tuple[Tensor, Tensor]:
    """Number the kept entries from 1 in int32, and the others 0. Also return each number's row; 0 for 0."""
    number = kept.cumsum(0, dtype=torch.int32).mul_(kept)
    return number, torch.nn.functional.pad(kept.nonzero().view(-1), (1, 0))
