"""Feature maps that the caller brings, at any resolution."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import adaptive_max_pool2d, adaptive_max_pool3d

from gpuseg._core.batch import Tensors
from gpuseg._core.chunks import Chunk, crop
from gpuseg._core.inputs import WHITE, batched_images, check_same_device, check_tensor, scaled_pixels
from gpuseg.ops.resize import resize


@dataclass(frozen=True)
class FeatureMap:
    """A checked map for each image. Called on a chunk, it returns that chunk's maps at the images' size."""

    name: str
    maps: Tensor | list[Tensor]  # (B, channels, *any size), or one (1, channels, *any size) for each list item
    channels: int
    sizes: Sequence[Sequence[int]] = ()  # of the images in a list

    @staticmethod
    def checked(name: str, value: object, images: Tensors) -> "FeatureMap":
        if isinstance(images, Tensor):
            batched = _check_map(name, value, images)
            return FeatureMap(name, batched, batched.shape[1])
        if not isinstance(value, list | tuple):
            raise TypeError(f"{name} must be a name or, as images is, a list; got {type(value).__name__}")
        if len(value) != len(images):
            raise ValueError(f"{name} must have {len(images)} items, as images has, got {len(value)}")
        maps = [_check_map(f"{name}[{item}]", *pair) for item, pair in enumerate(zip(value, images, strict=True))]
        if len(channels := {one.shape[1] for one in maps}) > 1:
            raise ValueError(f"the items of {name} must have one number of channels, got {sorted(channels)}")
        sizes = [image.shape[2 - one.ndim :] for one, image in zip(maps, images, strict=True)]
        return FeatureMap(name, maps, max(channels, default=0), sizes)

    def __call__(self, chunk: Chunk) -> Tensor:
        if isinstance(self.maps, Tensor):
            return self._fit(chunk.take(self.maps), chunk.size, chunk.mask)
        shape = len(chunk.items), self.channels, *chunk.size
        padded = torch.zeros(shape, dtype=torch.float32, device=chunk.images.device)
        for row, item in enumerate(chunk.items):  # each has its own two sizes
            size = self.sizes[item]
            mask = None if chunk.mask is None else crop(chunk.mask[row : row + 1], size)
            crop(padded[row : row + 1], size).copy_(self._fit(self.maps[item], size, mask))
        return padded

    def _fit(self, values: Tensor, size: Sequence[int], mask: Tensor | None) -> Tensor:
        """Resize a map, leaving out those of its cells that lie wholly outside the mask."""
        if mask is None or values.shape[2:] == mask.shape[1:]:
            return resize(self._scaled(values, mask), size)
        any_inside = adaptive_max_pool2d if len(size) == 2 else adaptive_max_pool3d
        cells = any_inside(mask[:, None].float(), list(values.shape[2:]))
        coverage = torch.where(mask[:, None], resize(cells, size), 1)
        return resize(self._scaled(values, cells[:, 0] > 0), size).div_(coverage)

    def _scaled(self, values: Tensor, mask: Tensor | None) -> Tensor:
        return scaled_pixels(values, mask, white=1, name=self.name)


def _check_map(name: str, value: object, images: Tensor) -> Tensor:
    """Return a map as (B, channels, *any size)."""
    values, (batched, single) = check_tensor(name, value), batched_images("images", images)
    shape, size = tuple(values.shape), tuple(batched.shape[2:])
    if single and values.ndim in (2, 3):
        values = values[(None,) * (4 - values.ndim)]
    if values.ndim != batched.ndim or len(values) != len(batched) or 0 in values.shape[1:]:
        lead, axes = "" if single else f"{len(batched)}, ", ", ".join("dhw"[-len(size) :])
        raise ValueError(f"{name} must be ({lead}channels, {axes}) for images of {tuple(images.shape)}, got {shape}")
    if values.shape[1:-1] == size != values.shape[2:]:
        raise ValueError(f"{name} of shape {shape} looks channels-last; use .movedim(-1, {-1 - len(size)})")
    if values.dtype not in WHITE and not values.is_floating_point():
        raise TypeError(f"{name} has dtype {values.dtype}, whose range is unknown; pass floats that span about 1")
    check_same_device(name, values, "images", images)
    return values
