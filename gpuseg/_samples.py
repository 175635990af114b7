"""The forms that a training sample takes, for `transforms`."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision import tv_tensors

from gpuseg._core.inputs import check_tensor

Fields = dict[str, Any]


def updated(sample: Any, image_key: str, new_fields: Callable[[Fields], Fields]) -> Any:
    """Return a copy of a sample with more fields. Of an (image, target, ...) sample, only the first part changes."""
    if isinstance(sample, Mapping):
        return {**sample, **new_fields(dict(sample))}
    if isinstance(sample, Tensor | Image.Image):
        return updated({image_key: sample}, image_key, new_fields)
    if isinstance(sample, tuple | list) and sample:  # a DataLoader collates tuples into lists
        parts = [updated(sample[0], image_key, new_fields), *sample[1:]]
        return parts if isinstance(sample, list) else tuple(parts)
    raise TypeError(
        f"the sample must be a dict, an image, or a tuple that starts with one, got {type(sample).__name__}; "
        "convert arrays with torchvision's v2.ToImage()"
    )


def field(fields: Fields, key: str) -> Any:
    if key not in fields:
        raise ValueError(f"the sample must have the key {key!r}, got {list(fields)}; add it, or name another key")
    return fields[key]


def each(function: Callable[..., Any], *values: Any) -> Any:
    """Apply `function` to tensors, or to the items of lists."""
    if isinstance(values[0], list | tuple):
        return [function(*items) for items in zip(*values, strict=True)]
    return function(*values)


def pixels(image: Any) -> Any:
    """Return a PIL image as (C, H, W), at its own depth and without alpha, and anything else as it is."""
    if not isinstance(image, Image.Image):
        return image
    if image.getbands()[0] not in ("I", "F"):
        image = image.convert("L" if image.mode in ("1", "L", "LA") else "RGB")
    array = np.atleast_3d(image).transpose(2, 0, 1)
    return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))


def keeps(mask: Any, image: Tensor) -> Tensor:
    """Return a mask as bool, without the channel axis that torchvision gives the masks it reads."""
    mask = torch.from_numpy(np.asarray(mask) != 0) if isinstance(mask, Image.Image) else check_tensor("mask", mask) != 0
    return mask.squeeze(int(mask.ndim > 3)) if mask.ndim == image.ndim > 2 else mask


def as_mask(labels: Any) -> tv_tensors.Mask:
    return tv_tensors.Mask(check_tensor("the method's result", labels))
