"""An octave as the stages see it, and how keypoints are shared out among levels."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from gpuseg._core.memory import chunk_bytes

BORDER = 5  # samples along an octave's edge that hold no keypoint


class Octave(NamedTuple):
    """One octave of a chunk."""

    levels: Tensor  # (B, L, h, w), contiguous
    sizes: Tensor  # (B, 2) each item's own width and height, past which the levels mean nothing
    step: float  # input pixels to a sample
    sigma: float
    layers: int

    def differences(self) -> "Octave":
        return self._replace(levels=self.levels.diff(dim=1))

    def scale(self, layer: Tensor) -> Tensor:
        """Return σ in input pixels at a layer, which may be fractional."""
        return (layer.float() * (math.log(2) / self.layers)).exp_().mul_(self.sigma * self.step)

    def start(self, item: Tensor, layer: Tensor | int) -> Tensor:
        """Return where a level begins in the flattened `levels`."""
        _, count, height, width = self.levels.shape
        return (item * count + layer) * (height * width)

    def read(self, index: Tensor) -> Tensor:
        return self.levels.view(-1).index_select(0, index.flatten()).view(index.shape)


def nearest_level(scale: Tensor, sigma: float, layers: int) -> tuple[Tensor, Tensor]:
    """Return the octave and the layer, from 1 to `layers`, nearest to each scale. Finer ones get octave 0, layer 0."""
    level = (scale * (2 / sigma)).log2_().mul_(layers).round_().clamp_(0, 64 * layers).long()
    octave = (level - 1).clamp_(min=0) // layers
    return octave, level - octave * layers


def locate_levels(scale: Tensor, octaves: list[Octave]) -> tuple[Tensor, Tensor]:
    """As `nearest_level`, but scales past the last octave get its last layer."""
    octave, layer = nearest_level(scale, octaves[0].sigma, octaves[0].layers)
    return octave.clamp(max=len(octaves) - 1), layer.masked_fill_(octave >= len(octaves), octaves[0].layers)


def groups(key: Tensor) -> Iterator[tuple[int, Tensor]]:
    """Yield each value that a (N,) key takes, with the indices that have it."""
    ordered, order = key.sort(stable=True)
    values, counts = torch.stack(ordered.unique_consecutive(return_counts=True)).tolist()
    return zip(values, order.split(counts), strict=True)


def piece_length(device: torch.device, bytes_each: int) -> int:
    """Return how many rows or keypoints to work on at once, beside the pyramid that a chunk already holds."""
    return max(1, chunk_bytes(device) // 10 // max(bytes_each, 1))
