"""The roles that an input of a `Batch` can have: how it is checked, and how the items of a list are joined."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gpuseg._core.inputs import check_aligned, check_integer_tensor, check_mask
from gpuseg._core.labels import MASKED


class Stack(NamedTuple):
    """Items of one size: a whole batch that came as a tensor, or one item of a list."""

    name: str  # of the leading argument, such as "images[2]"
    lead: Tensor  # that argument, with a batch axis
    size: tuple[int, ...]  # (H, W) or (D, H, W); (K,) for keypoints
    single: bool  # the caller gave no batch axis
    inputs: dict[str, Tensor]  # checked, each with a batch axis

    def aligned(self, name: str, maps: Tensor) -> Tensor:
        """Check that `maps` has one value at each pixel, and return it as (B, *size)."""
        check_aligned(name, maps, self.size if self.single else (len(self.lead), *self.size), self.name, self.lead)
        return maps[None] if self.single else maps


class Role(NamedTuple):
    check: Callable[[str, Any, Stack], Tensor]  # returns the argument with a batch axis
    kind: Callable[[Tensor], Hashable] = lambda _: None  # a list's items share a chunk only if theirs are equal
    fill: int = 0  # of the padding
    dtype: torch.dtype | None = None  # in a chunk; None keeps the caller's
    key: str | None = None  # in a chunk, if not the argument's name


def channels_and_dtype(images: Tensor) -> Hashable:
    return images.shape[1], images.dtype


IMAGES = Role(lambda name, value, stack: stack.lead, channels_and_dtype)  # they lead, and so are checked already
MASK = Role(lambda name, value, stack: stack.aligned(name, check_mask(name, value)))
LABELS = Role(
    lambda name, value, stack: stack.aligned(name, check_integer_tensor(name, value)), fill=MASKED, dtype=torch.int64
)
