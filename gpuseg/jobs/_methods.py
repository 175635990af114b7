"""The functions behind `--method`: each takes images and settings, and returns label maps."""

from collections.abc import Callable

from torch import Tensor

from gpuseg import segment
from gpuseg._core.batch import Tensors
from gpuseg._core.chunks import Padded
from gpuseg._core.ranges import ValueRange
from gpuseg.segment._hierarchy.hierarchy import hierarchy_cut

DEFAULT_LEVEL = 0.4


def hierarchy(
    images: Tensors | Padded,
    *,
    n_segments: int | None = None,
    level: float | None = None,
    n_leaves: int = 600,
    mask: Tensors | None = None,
    value_range: ValueRange = None,
) -> Tensor | list[Tensor]:
    """Return one cut of each image's `segment.hierarchy`."""
    if n_segments is None and level is None:
        level = DEFAULT_LEVEL
    return hierarchy_cut(images, n_segments, level, n_leaves, mask, value_range)


def labelling_function(method: str) -> Callable[..., Tensor | list[Tensor]]:
    """Return the function behind `--method`.

    >>> labelling_function("slic") is segment.slic
    True
    """
    return hierarchy if method == "hierarchy" else getattr(segment, method)
