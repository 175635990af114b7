"""Edge keys: one int64 that orders edges by weight, then by position, so that one minimum picks an edge.

    bit 63: set  |  bits 62..32: the weight, a float32 without its sign  |  bits 31..0: the position

Every key is negative, which leaves zero as the heaviest, "no edge": multiplying by a mask deletes edges.
"""

import torch
from torch import Tensor

NO_EDGE = 0
LIGHTEST = -(2**63)
POSITION = 2**32 - 1


def pack(weight: Tensor) -> Tensor:
    """Return the keys of (E,) float32 weights, none negative, at positions 0..E-1."""
    position = torch.arange(len(weight), device=weight.device)
    return position.add_(weight.copysign(-1).view(torch.int32), alpha=2**32)


def repositioned(key: Tensor) -> Tensor:
    """Return (E,) keys with the same weights, at positions 0..E-1."""
    return torch.arange(len(key), device=key.device).bitwise_or_(key & ~POSITION)


def weight_of(key: Tensor) -> Tensor:
    """Return the float32 weights of contiguous (E,) keys; that of NO_EDGE reads as 0."""
    return key.view(torch.float32)[1::2].abs()


def position_of(key: Tensor) -> Tensor:
    """Return int32 positions; that of NO_EDGE reads as 0."""
    return key.int()


def first_key_over(limit: Tensor) -> Tensor:
    """Return the lowest key that weighs more than `limit`, a finite float32 that is not negative."""
    return limit.neg().view(torch.int32).add_(1).long().bitwise_left_shift_(32)
