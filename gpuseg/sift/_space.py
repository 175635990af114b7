"""A pyramid as the stages see it: all octaves in one flat tensor, and where in it each keypoint's level lies."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from gpuseg.ops.constants import table

FIRST_STEP = 0.5  # input pixels to a sample of the first octave


class ScaleSpace(NamedTuple):
    """The Gaussians of a chunk, or their differences."""

    values: Tensor  # flat
    octaves: list[Tensor]  # each a contiguous (B, L, h, w) view of `values`
    extents: Tensor | None  # (octaves, B, 2) each item's own height and width, past which the levels mean nothing
    sigma: float
    layers: int

    @property
    def batch(self) -> int:
        return len(self.octaves[0])

    @property
    def holds_gaussians(self) -> bool:
        return self.octaves[0].shape[1] == self.layers + 3

    def step(self, octave: Tensor) -> Tensor:
        """Return the input pixels to a sample, for (N,) octaves."""
        steps = tuple(FIRST_STEP * 2**index for index in range(len(self.octaves)))
        return table(steps, torch.float32, octave.device)[octave]

    def locate(self, scale: Tensor) -> tuple[Tensor, Tensor]:
        """As `nearest_level`, but scales past the last octave get its last layer."""
        octave, layer = nearest_level(scale, self.sigma, self.layers)
        return octave.clamp(max=len(self.octaves) - 1), layer.masked_fill_(octave >= len(self.octaves), self.layers)

    def layouts(self, octave: Tensor, item: Tensor, layer: Tensor | int = 0) -> Tensor:
        """Return the (N, 5) layouts of levels, as `ops.sift.addressing` describes them."""
        sizes = [(levels.storage_offset(), *levels.shape[2:]) for levels in self.octaves]
        first_layouts = tuple((start, width, height * width, width, height) for start, height, width in sizes)
        layouts = table(first_layouts, torch.int64, octave.device).index_select(0, octave)
        layouts[:, 0].addcmul_(item * self.octaves[0].shape[1] + layer, layouts[:, 2])
        if self.extents is not None:
            layouts[:, 3:] = self.extents[octave, item].flip(1)
        return layouts


def nearest_level(scale: Tensor, sigma: float, layers: int) -> tuple[Tensor, Tensor]:
    """Return the octave and the layer, from 1 to `layers`, nearest to each scale. Finer ones get octave 0, layer 0."""
    level = (scale * (2 / sigma)).log2_().mul_(layers).round_().clamp_(0, 64 * layers).long()
    octave = (level - 1).clamp_(min=0) // layers
    return octave, level - octave * layers


def flat_parts(
    shapes: Sequence[Sequence[int]], dtype: torch.dtype, device: torch.device
) -> tuple[Tensor, list[Tensor]]:
    """Return an empty flat tensor, and the views of these shapes that fill it in turn."""
    lengths = [math.prod(shape) for shape in shapes]
    whole = torch.empty(sum(lengths), dtype=dtype, device=device)
    return whole, [part.view(shape) for part, shape in zip(whole.split(lengths), shapes, strict=True)]


def flattened(octaves: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """Return float32 octaves as `flat_parts` does. They are copied unless they lie in one tensor already."""
    storage = octaves[0].untyped_storage()
    if all(levels.is_contiguous() and levels.untyped_storage() is storage for levels in octaves):
        return octaves[0].as_strided((storage.nbytes() // 4,), (1,), 0), octaves
    whole, parts = flat_parts([levels.shape for levels in octaves], torch.float32, octaves[0].device)
    return whole, [part.copy_(levels) for part, levels in zip(parts, octaves, strict=True)]
