"""What Felzenszwalb-Huttenlocher merging knows of its clusters between passes."""

from typing import NamedTuple

from torch import Tensor


class ClusterStates(NamedTuple):
    """States that the sequential algorithm goes through. A number that no cluster has is of size 0."""

    size: Tensor  # (n,) int32
    limit: Tensor  # (n,) float32, the heaviest edge it accepts: the weight of its last merge plus k / size
    k: Tensor  # (n,) float32, or () for all

    def take(self, rows: Tensor) -> "ClusterStates":
        return ClusterStates(*(column.index_select(0, rows) if column.ndim else column for column in self))
