"""What a label may be: any integer."""

import torch
from torch import Tensor

MASKED = -1  # the label of a pixel that belongs to no region; any other integer names one


def rank_labels(labels: Tensor) -> Tensor:
    """Number the distinct labels in each row of (B, N) from 0, in increasing order, and keep -1."""
    values, pixel = labels.sort(dim=1)
    masked = values == MASKED
    is_new = ~masked
    is_new[:, 1:] &= values[:, 1:] != values[:, :-1]
    return torch.empty_like(pixel).scatter_(1, pixel, is_new.cumsum(1).sub_(1).masked_fill_(masked, MASKED))
