"""The functions behind `--method`: each takes images and settings, and returns label maps."""

from collections.abc import Callable

from torch import Tensor

from gpuseg import segment
from gpuseg._core.batch import Tensors

DEFAULT_LEVEL = 0.4


def hierarchy(
    images: Tensors,
    *,
    n_segments: int | None = None,
    level: float | None = None,
    n_leaves: int = 600,
    mask: Tensors | None = None,
) -> Tensor | list[Tensor]:
    """Return one cut of each image's `segment.hierarchy`."""
    if n_segments is None and level is None:
        level = DEFAULT_LEVEL
    trees = segment.hierarchy(images, mask=mask, n_leaves=n_leaves)
    if isinstance(trees, list):
        return [tree.cut(n_segments, level=level) for tree in trees]
    return trees.cut(n_segments, level=level)


def labelling_function(method: str) -> Callable[..., Tensor | list[Tensor]]:
    """Return the function behind `--method`.

    >>> labelling_function("slic") is segment.slic
    True
    """
    return hierarchy if method == "hierarchy" else getattr(segment, method)
