"""SLIC superpixels of images and volumes."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from gpuseg._core.batch import Batch, Tensors
from gpuseg._core.calls import public
from gpuseg._core.chunks import Chunk
from gpuseg._core.compiling import compilable
from gpuseg._core.labels import MASKED
from gpuseg._core.parameters import check_integer, check_number, check_spacing
from gpuseg._core.ranges import ValueRange
from gpuseg._core.shapes import labels_of_images
from gpuseg._core.sizes import MAX_PIXELS
from gpuseg.graph.internal import Weighting
from gpuseg.ops.constants import table
from gpuseg.ops.image.blur import gaussian_blur
from gpuseg.ops.image.slic import cluster_pixels, largest_feature
from gpuseg.segment._appearance import appearance
from gpuseg.segment._slic.connectivity import connect
from gpuseg.segment._slic.grid import SeedGrid, fit_grid, list_cells

WHITE = 100  # in the units of compactness, which are those of CIELAB
LARGEST_ANISOTROPY = 10**6


@compilable(labels_of_images)
@public
def slic(
    images: Tensors,
    n_segments: int = 100,
    compactness: float = 10,
    *,
    max_iter: int = 10,
    sigma: float = 0,
    mask: Tensors | None = None,
    spacing: Sequence[float] | None = None,
    value_range: ValueRange = None,
) -> Tensor | list[Tensor]:
    """Cut images into connected superpixels by local k-means (SLIC: Achanta et al., PAMI 2012).

    A pixel joins the nearby centre with the least |Δcolour|² + (compactness |Δposition| / S)², where S is the
    distance between seeds. Colour is CIELAB for RGB, lightness for grey, and otherwise 100 times the channels.

    Args:
        images: (H, W), (C, H, W), (B, C, H, W), volumes (B, C, D, H, W), or a list of mixed sizes.
        n_segments: the most regions in an image, unless its mask has more connected parts than this.
        compactness: larger gives squarer regions, and smaller follows colour more closely.
        max_iter: how many times the pixels choose a centre.
        sigma: of a Gaussian blur that comes first, in pixels or in the units of `spacing`.
        mask: bool, shaped as the labels. Seeds are spread over it; other pixels get -1 and influence nothing.
        spacing: a pixel's extent along each axis, ([D,] H, W), which makes regions compact in space.
        value_range: (black, white) for all images. None settles it for each; see docs/conventions.md.

    Returns:
        int64 labels without the channel axis, numbered from 0 in each image in raster order.

    >>> image = torch.tensor([[0, 0, 200, 200, 200, 200], [0, 0, 0, 0, 200, 200]], dtype=torch.uint8)
    >>> slic(image, n_segments=2)
    tensor([[0, 0, 1, 1, 1, 1],
            [0, 0, 0, 0, 1, 1]])
    """
    batch = Batch(images=images, mask=mask, value_range=value_range)
    n_segments = min(check_integer("n_segments", n_segments, minimum=1), MAX_PIXELS)
    compactness = check_number("compactness", compactness, minimum=1e-6, maximum=1e18)
    max_iter = check_integer("max_iter", max_iter, minimum=1)
    sigmas = Weighting.checked(batch, check_number("sigma", sigma), None, "euclidean", spacing).sigmas
    steps = _relative_spacing(spacing, batch.spatial_dims)

    def segment(chunk: Chunk) -> Tensor:
        shape = (len(chunk.items), *chunk.size)
        if not chunk.items or (chunk.mask is not None and not chunk.mask.any()):
            return torch.full(shape, MASKED, dtype=torch.int64, device=batch.device)
        colors = gaussian_blur(appearance(chunk), sigmas, chunk.mask, chunk.extent)
        if chunk.mask is not None:
            colors = colors * chunk.mask[:, None]
        grid, side = fit_grid(shape, chunk.mask, n_segments, steps, batch.device)
        pixel_sides = table(tuple(steps), torch.float64, batch.device) / side[:, None]
        features = _whole_features(colors, grid, pixel_sides * (compactness / WHITE))
        clusters = cluster_pixels(features, list_cells(grid, chunk.mask, n_segments), max_iter)
        return connect(clusters.view(shape), features, n_segments, is_masked=chunk.mask is not None)

    bytes_per_pixel, bytes_per_value = _working_bytes(batch, n_segments)
    return batch.map(segment, bytes_per_pixel=bytes_per_pixel, bytes_per_value=bytes_per_value)


def _relative_spacing(spacing: Sequence[float] | None, dims: int) -> list[float]:
    steps = check_spacing(spacing, dims)
    if max(steps) > LARGEST_ANISOTROPY * min(steps):
        raise ValueError(f"spacing must differ by at most {LARGEST_ANISOTROPY:,} times between axes, got {steps}")
    return [step / min(steps) for step in steps]


def _working_bytes(batch: Batch, n_segments: int) -> tuple[int, int]:
    """Estimate the memory for a pixel and for each of its channels. Cells add to it when they are small."""
    dims, fewest_pixels = batch.spatial_dims, min(map(math.prod, batch.item_sizes()), default=1)
    cells_per_pixel = min(n_segments / fewest_pixels, 1)
    return int(60 * dims + 40 * 3**dims * cells_per_pixel), int(32 + 64 * cells_per_pixel)


def _whole_features(colors: Tensor, grid: SeedGrid, pixel_sides: Tensor) -> Tensor:
    """Return (C + dims, B * N) int32 colours and positions, each item's scaled to the range that stays exact.

    `pixel_sides`, (B, dims), is the difference of colour that a step along each axis is worth.
    """
    batch, channels, *size = colors.shape
    features = torch.empty(channels + len(size), batch, *size, dtype=torch.int32, device=colors.device)
    reach = torch.maximum(colors.flatten(1).abs().amax(1), (pixel_sides * grid.lengths).amax(1))
    scale = largest_feature(len(features)) / reach
    per_item = (batch, *[1] * len(size))
    features[:channels] = colors.movedim(1, 0).mul(scale.float().view(per_item)).round_()
    for axis, position in enumerate(features[channels:]):
        position.copy_((grid.offsets(axis) * (scale * pixel_sides[:, axis]).view(per_item)).round_().int())
    return features.flatten(1)
