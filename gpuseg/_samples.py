"""The forms that a training sample takes, for `transforms`."""

import copy
import dataclasses
import operator
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision import tv_tensors

from gpuseg._core.inputs import LARGEST_VALUE, check_tensor
from gpuseg._core.parameters import check_number, check_positive
from gpuseg.ops.constants import table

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


def map_tensors(function: Callable[[Tensor], Tensor], value: Any) -> Any:
    """Apply `function` to the tensors in nested mappings, tuples, lists and dataclasses.

    A container is copied if something in it changes, and keeps its type unless it is a read-only mapping.
    """
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, Mapping):
        old = dict(value)
    elif isinstance(value, tuple | list):
        old = dict(enumerate(value))
    elif dataclasses.is_dataclass(type(value)):
        old = {part.name: getattr(value, part.name) for part in dataclasses.fields(value)}
    else:
        return value
    new = {key: map_tensors(function, part) for key, part in old.items()}
    if all(map(operator.is_, new.values(), old.values())):
        return value
    if isinstance(value, tuple):
        return getattr(value, "_make", type(value))(list(new.values()))
    if isinstance(value, Mapping) and not isinstance(value, MutableMapping):
        return new
    result = copy.copy(value)
    put: Any = operator.setitem if isinstance(value, Mapping | list) else object.__setattr__  # frozen ones too
    for key, part in new.items():
        put(result, key, part)
    return result


def pixels(image: Any) -> Any:
    """Return a PIL image as (C, H, W), at its own depth and without alpha, and anything else as it is."""
    if not isinstance(image, Image.Image):
        return image
    if image.getbands()[0] not in ("I", "F"):
        image = image.convert("L" if image.mode in ("1", "L", "LA") else "RGB")
    array = np.atleast_3d(image).transpose(2, 0, 1)
    return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))


class Normalization(NamedTuple):
    """torchvision's `Normalize`: (image - mean) / std, with one number or one for each channel."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    @staticmethod
    def checked(mean: Any, std: Any) -> "Normalization":
        """Either may be None, for a step that was left out."""

        def listed(value: Any, default: float) -> list:
            value = default if value is None else np.ravel(value.tolist()).tolist() if hasattr(value, "ndim") else value
            return list(value) if isinstance(value, list | tuple) else [value]

        return Normalization(
            tuple(check_number("mean", one, minimum=-LARGEST_VALUE) for one in listed(mean, 0)),
            tuple(check_positive("std", one) for one in listed(std, 1)),
        )

    def undone(self, images: Any) -> Tensor:
        images = check_tensor("images", images)
        if not images.is_floating_point():
            raise TypeError(f"mean and std are for normalised floats, got {images.dtype} images; leave both out")
        axes = 3 if images.ndim == 5 else 2
        channels = images.shape[-1 - axes] if images.ndim > axes else 1
        if not {len(self.mean), len(self.std)} <= {1, channels}:
            raise ValueError(
                f"mean and std must have 1 number or one for each of the {channels} channel(s) of "
                f"{tuple(images.shape)} images, got {len(self.mean)} and {len(self.std)}"
            )
        dtype = torch.promote_types(images.dtype, torch.float32)
        mean, std = (table(part, dtype, images.device).view(-1, *[1] * min(axes, images.ndim - 1)) for part in self)
        return (images.detach() * std).add_(mean)


def keeps(mask: Any, image: Tensor) -> Tensor:
    """Return a mask as bool, without the channel axis that torchvision gives the masks it reads."""
    mask = torch.from_numpy(np.asarray(mask) != 0) if isinstance(mask, Image.Image) else check_tensor("mask", mask) != 0
    return mask.squeeze(int(mask.ndim > 3)) if mask.ndim == image.ndim > 2 else mask


def as_mask(labels: Any) -> tv_tensors.Mask:
    return tv_tensors.Mask(check_tensor("the method's result", labels))
