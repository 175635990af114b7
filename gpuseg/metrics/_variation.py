"""How much of an image survives when each region is painted in its mean."""

import torch
from torch import Tensor

from gpuseg._core.batch import Batch, Tensors
from gpuseg._core.calls import public
from gpuseg._core.chunks import Chunk
from gpuseg._core.inputs import scaled_pixels
from gpuseg._core.labels import MASKED
from gpuseg.metrics._overlaps import Groups, split
from gpuseg.metrics._scoring import Scores, masked_labels
from gpuseg.ops.reduce.sums import add_rows_


@public
def explained_variation(labels: Tensors, images: Tensors, *, mask: Tensors | None = None) -> Scores:
    """Return the share of an image's variance that its regions' means explain, from 0 to 1 at best.

    Σ |mean of x's region - mean|² / Σ |x - mean|² over the pixels x (Moore et al., 2008). A flat image scores 1.

    Args:
        labels: (H, W), (B, H, W), (B, D, H, W) or a list, numbered in any way. Pixels that are -1 are left out.
        images: the images or volumes that were segmented, with any number of channels.
        mask: bool, shaped like `labels`; pixels outside it are left out too.

    Returns:
        One float32 value per image; NaN if no pixel is scored.

    >>> explained_variation(torch.tensor([[0, 0, 1, 1]]), torch.tensor([[0.0, 1.0, 2.0, 3.0]]))
    tensor(0.8000)
    """
    batch = Batch(images=images, labels=labels, mask=mask)
    return batch.measure(_explained_variation, bytes_per_pixel=64, bytes_per_value=32)


def _explained_variation(chunk: Chunk) -> Tensor:
    labels = masked_labels(chunk)
    kept = labels != MASKED
    values = _centered(scaled_pixels(chunk.images, kept, white=1).flatten(2), kept.flatten(1))  # (B, C, N)
    batch, channels, pixels = values.shape

    item = torch.arange(batch, device=labels.device).repeat_interleave(pixels)
    region = split(Groups(item, batch), labels.flatten(), limit=labels.numel())
    sums = add_rows_(values.new_zeros(region.bound, channels), region.number, values.mT.flatten(0, 1))
    area = region.sum(torch.ones_like(item)).clamp_(min=1)
    explained = Groups(region.max(item), batch).sum(sums.square().sum(1) / area)
    total = values.square_().sum((1, 2))
    return torch.where(total > 0, explained / total, 1).masked_fill_(~kept.flatten(1).amax(1), torch.nan).float()


def _centered(values: Tensor, kept: Tensor) -> Tensor:
    """Return (B, C, N) values less their mean over the (B, N) kept pixels, in float64, and zero elsewhere."""
    values, kept = values.double(), kept[:, None]
    # Equal float32 values add up exactly in float64, so a flat image becomes exactly zero.
    mean = values.sum(2, keepdim=True) / kept.sum(2, keepdim=True).clamp_(min=1)
    return values.sub_(mean).mul_(kept)
