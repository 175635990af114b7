"""The colour vectors that superpixels and hierarchies compare."""

from torch import Tensor

from gpuseg._core.chunks import Chunk
from gpuseg.features.internal import lab

LIGHTNESS = 0.5


def appearance(chunk: Chunk) -> Tensor:
    """Return (B, C, *size) float32: Lab / 100 of three channels, L / 100 of one, and any others as they are."""
    channels = chunk.images.shape[1]
    return lab(chunk)[:, :channels] if channels in (1, 3) else chunk.pixels()


def appearance_despite_shading(chunk: Chunk) -> Tensor:
    """Return `appearance` with less weight on lightness, which shading changes within an object."""
    colors = appearance(chunk)
    if colors.shape[1] in (1, 3):
        colors[:, 0] *= LIGHTNESS
    return colors
