"""Brings label maps that are numbered in any way into the package's own numbering."""

import torch
from torch import Tensor

MASKED = -1  # the label of a pixel that belongs to no region; any other integer names one


def renumber(labels: Tensor) -> Tensor:
    """Number each of (B, *size) int64 maps 0..n-1 in raster order of first pixel, and keep -1.

    >>> renumber(torch.tensor([[[70, -1], [-5, 70]]])).tolist()
    [[[0, -1], [1, 0]]]
    """
    values, pixel = labels.flatten(1).sort(dim=1, stable=True)  # (B, N): each region is a run
    starts_run = torch.ones_like(values, dtype=torch.bool)
    starts_run[:, 1:] = values[:, 1:] != values[:, :-1]
    run = starts_run.cumsum(1) - 1
    first_pixel = torch.zeros_like(pixel).scatter_add_(1, run, pixel * starts_run)

    is_first = torch.empty_like(starts_run).scatter_(1, pixel, starts_run & (values != MASKED))
    number = (is_first.cumsum(1) - 1).gather(1, first_pixel.gather(1, run))
    number.masked_fill_(values == MASKED, MASKED)
    return torch.empty_like(number).scatter_(1, pixel, number).view(labels.shape)
