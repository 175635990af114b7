"""Empty tensors like a function's results, which is all that `compilable` tells the compiler of them.

Sizes may be symbols here, and `len` or `int` would fix them to one value. Only what decides a shape is checked:
the function itself checks the rest when it runs.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from gpuseg._core import inputs


def each(name: str, value: Any) -> list[tuple[str, Any]]:
    """Return an argument, or every item of one that is a list, with its name for messages."""
    if isinstance(value, list | tuple):
        return [(f"{name}[{item}]", one) for item, one in enumerate(value)]
    return [(name, value)]


def length(value: Any) -> Any:
    """Return the length that an argument asks for or, if only running the function can tell, a new symbol."""
    is_known = isinstance(value, int | torch.SymInt) and not isinstance(value, bool) and value >= 0
    return value if is_known else torch.library.get_ctx().new_dynamic_size()


def image_axes(images: Any) -> Iterator[tuple[Tensor, tuple[int, ...], tuple[int, ...]]]:
    """Yield each tensor of images as (B, C, *size), its batch axis as (B,) or (), and its size."""
    for name, one in each("images", images):
        batched, single = inputs.batched_images(name, one)
        yield batched, () if single else batched.shape[:1], batched.shape[2:]


def label_axes(labels: Any) -> Iterator[tuple[Tensor, tuple[int, ...], tuple[int, ...]]]:
    """Yield each tensor of label maps as (B, *size), its batch axis as (B,) or (), and its size."""
    for name, one in each("labels", labels):
        batched, single = inputs.batched_labels(name, one)
        yield batched, () if single else batched.shape[:1], batched.shape[1:]


def labels_of_images(images: Any, **_: Any) -> list[Tensor]:
    return [one.new_empty(*batch, *size, dtype=torch.int64) for one, batch, size in image_axes(images)]


def masks_of_images(images: Any, **_: Any) -> list[Tensor]:
    return [one.new_empty(*batch, *size, dtype=torch.bool) for one, batch, size in image_axes(images)]


def labels_of_labels(labels: Any, **_: Any) -> list[Tensor]:
    return [one.new_empty(*batch, *size, dtype=torch.int64) for one, batch, size in label_axes(labels)]


def masks_of_labels(labels: Any, **_: Any) -> list[Tensor]:
    return [one.new_empty(*batch, *size, dtype=torch.bool) for one, batch, size in label_axes(labels)]


def labels_of_nodes(edge_index: Any, num_nodes: Any, **_: Any) -> list[Tensor]:
    return [inputs.check_tensor("edge_index", edge_index).new_empty(length(num_nodes), dtype=torch.int64)]
