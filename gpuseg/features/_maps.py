"""Feature maps that the caller brings, at any resolution."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import adaptive_max_pool2d, adaptive_max_pool3d

from gpuseg._core.batch import Tensors
from gpuseg._core.chunks import Chunk, crop, pad_together
from gpuseg._core.inputs import (
    batched_images,
    check_real,
    check_same_device,
    check_tensor,
    paired,
    scaled_pixels,
)
from gpuseg.ops.constants import table
from gpuseg.ops.image.resize import resize

Maps = Tensor | list[Tensor]  # (B, channels, *any size), or one (1, channels, *any size) for each item of a list


@dataclass(frozen=True)
class FeatureMap:
    """A checked map for each image. Called on a chunk, it returns that chunk's maps at the images' size."""

    name: str
    maps: Maps
    sizes: Sequence[Sequence[int]]  # of the images in a list

    @staticmethod
    def of(name: str, maps: Maps, images: Tensors) -> "FeatureMap":
        """Set checked maps beside their images."""
        if isinstance(maps, Tensor):
            return FeatureMap(name, maps, ())
        return FeatureMap(name, maps, [image.shape[2 - one.ndim :] for one, image in zip(maps, images, strict=True)])

    @staticmethod
    def checked(name: str, value: object, images: Tensors) -> "FeatureMap":
        return FeatureMap.of(name, check_maps(name, value, images, _check_map), images)

    @property
    def channels(self) -> int:
        return self.maps.shape[1] if isinstance(self.maps, Tensor) else self.maps[0].shape[1] if self.maps else 0

    def __call__(self, chunk: Chunk) -> Tensor:
        if isinstance(self.maps, Tensor):
            return _fit(self.name, chunk.take(self.maps), chunk.size, chunk.mask)
        singles = []
        for row, item in enumerate(chunk.items):  # each has its own two sizes, and dtype
            size = self.sizes[item]
            mask = None if chunk.mask is None else crop(chunk.mask[row : row + 1], size)
            singles.append(_fit(f"{self.name}[{item}]", self.maps[item], size, mask))
        return pad_together(singles, chunk.size, 0)


def extents(chunk: Chunk) -> Tensor:
    """Return each item's own size, as (B or 1, dims) int64."""
    return table((chunk.size,), torch.int64, chunk.images.device) if chunk.extent is None else chunk.extent


def check_maps(name: str, value: object, images: Tensors, batched: Callable[[str, object, Tensor], Tensor]) -> Maps:
    """Return the maps of checked `images`. `batched(name, map, images)` checks one tensor's shape and dtype."""
    maps = []
    for suffix, one, image in paired(name, value, "images", images):
        values = batched(name + suffix, one, image)
        check_same_device(name + suffix, values, "images" + suffix, image)
        dims = values.ndim - 2
        if values.shape[1:-1] == image.shape[-dims:] != values.shape[2:]:
            raise ValueError(
                f"{name}{suffix} of shape {tuple(one.shape)} looks channels-last; use .movedim(-1, {-1 - dims})"
            )
        maps.append(values)
    if len(channels := {values.shape[1] for values in maps}) > 1:
        raise ValueError(f"the items of {name} must have the same number of channels, got {sorted(channels)}")
    return maps[0] if isinstance(images, Tensor) else maps


def _fit(name: str, values: Tensor, size: Sequence[int], mask: Tensor | None) -> Tensor:
    """Resize a map, leaving out those of its cells that lie wholly outside the mask."""
    if mask is None or values.shape[2:] == mask.shape[1:]:
        return resize(scaled_pixels(values, mask, white=1, name=name), size)
    any_inside = adaptive_max_pool2d if len(size) == 2 else adaptive_max_pool3d
    cells = any_inside(mask[:, None].float(), list(values.shape[2:]))
    coverage = torch.where(mask[:, None], resize(cells, size), 1)
    return resize(scaled_pixels(values, cells[:, 0] > 0, white=1, name=name), size).div_(coverage)


def _check_map(name: str, value: object, images: Tensor) -> Tensor:
    """Return a map as (B, channels, *any size)."""
    values, (batched, single) = check_tensor(name, value), batched_images("images", images)
    shape, size = tuple(values.shape), tuple(batched.shape[2:])
    if single and values.ndim in (2, 3):
        values = values[(None,) * (4 - values.ndim)]
    if values.ndim != batched.ndim or len(values) != len(batched) or 0 in values.shape[1:]:
        lead, axes = "" if single else f"{len(batched)}, ", ", ".join("dhw"[-len(size) :])
        raise ValueError(f"{name} must be ({lead}channels, {axes}) for images of {tuple(images.shape)}, got {shape}")
    check_real(name, values)
    return values
