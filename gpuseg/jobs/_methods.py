"""The functions behind `--method`: each takes images and settings, and returns label maps."""

from collections.abc import Callable

from torch import Tensor

from gpuseg import segment
from gpuseg.segment.internal import hierarchy


def labelling_function(method: str) -> Callable[..., Tensor | list[Tensor]]:
    """Return the function behind `--method`.

    >>> labelling_function("slic") is segment.slic
    True
    """
    return hierarchy if method == "hierarchy" else getattr(segment, method)
