"""The watershed as a segmenter like the others, for jobs and transforms: pictures in, basins of their gradient out."""

from collections.abc import Sequence

import torch
from torch import Tensor

from gpuseg._core.batch import Batch, Tensors
from gpuseg._core.calls import public
from gpuseg._core.chunks import Chunk, Padded
from gpuseg._core.neighbours import axis_offsets, check_connectivity
from gpuseg._core.parameters import check_number, check_spacing
from gpuseg._core.ranges import ValueRange
from gpuseg.features.internal import differences, lab
from gpuseg.graph.internal import LARGEST_SIGMA
from gpuseg.ops.graph.grid import squared_norm_
from gpuseg.ops.image.blur import gaussian_blur
from gpuseg.segment._watershed.basins import flood, flood_bytes

DEFAULT_SIGMA = 3.0  # of the finest pixel
DEFAULT_DEPTH = 0.7


@public
def watershed(  # a run's record holds this name and these parameters
    images: Tensors | Padded,
    sigma: float | None = None,
    min_depth: float = DEFAULT_DEPTH,
    *,
    connectivity: int | None = None,
    mask: Tensors | None = None,
    spacing: Sequence[float] | None = None,
    value_range: ValueRange = None,
) -> Tensor | list[Tensor]:
    """Return the `segment.watershed` of each picture's gradient.

    Args:
        sigma: of the Gaussian blur that comes first, in pixels or in the units of `spacing`.
        min_depth: larger gives fewer basins. In units of the picture's mean gradient, so contrast does not matter.
    """
    batch = Batch(images=images, mask=mask, value_range=value_range)
    steps = check_spacing(spacing, batch.spatial_dims)
    finest = min(steps)
    sigma = DEFAULT_SIGMA if sigma is None else check_number("sigma", sigma, maximum=LARGEST_SIGMA * finest) / finest
    min_depth = check_number("min_depth", min_depth)
    neighbours = check_connectivity(connectivity, batch.spatial_dims)

    def segment(chunk: Chunk) -> Tensor:
        if not chunk.items:
            return torch.empty(0, *chunk.size, dtype=torch.int64, device=batch.device)
        slope = _slope(chunk, sigma, [step / finest for step in steps])
        return flood(slope, None, chunk.mask, neighbours, min_depth * _mean(slope, chunk.mask))

    return batch.map(segment, bytes_per_pixel=flood_bytes(neighbours), bytes_per_value=24)


def _slope(chunk: Chunk, sigma: float, steps: list[float]) -> Tensor:
    """Return the (B, *size) length of the gradient over all channels, of CIELAB if there are three. 0 off the mask."""
    dims = len(chunk.size)
    pixels = lab(chunk) if chunk.images.shape[1] == 3 else chunk.pixels()
    pixels = gaussian_blur(pixels, [sigma / step for step in steps], chunk.mask, chunk.extent)
    changes = (
        torch.add(*differences(pixels, axis, chunk.mask)).mul_(1 / steps[axis.index(1)]) for axis in axis_offsets(dims)
    )
    square = torch.stack([squared_norm_(change.movedim(1, 0)) for change in changes])
    for term in square[1:]:
        square[0] += term
    return square[0].double().sqrt_().float()  # float32 sqrt is not correctly rounded


def _mean(slope: Tensor, mask: Tensor | None) -> Tensor:
    """Return (B,) float64 means. They are summed in whole numbers, which padding and batches do not round anew."""
    values = slope.flatten(1).double()
    unit = values.amax(1, keepdim=True).clamp_(min=torch.finfo(torch.float32).tiny).mul_(2**-30)
    total = values.div_(unit).long().sum(1) * unit[:, 0]
    return total / (torch.full_like(total, values.shape[1]) if mask is None else mask.flatten(1).sum(1).clamp_(min=1))
