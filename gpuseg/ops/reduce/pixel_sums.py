"""Sums of pixels over their slots: (B, N) integers below `count`, which mostly come in runs of one value."""

import torch
from torch import Tensor

from gpuseg._core.memory import block_length
from gpuseg.ops.backend import has_kernel
from gpuseg.ops.reduce.sums import sum_by_group


@has_kernel
def count_pixels(slots: Tensor, count: int) -> Tensor:
    """Return the (B, count) int64 number of pixels in each slot."""
    slots = slots.long()
    return slots.new_zeros(len(slots), count).scatter_add_(1, slots, slots.new_ones(()).expand_as(slots))


@has_kernel
def sum_integers(values: Tensor, slots: Tensor, count: int) -> Tensor:
    """Return the (B, C, count) int64 sums of (B, C, N) integers."""
    totals = values.new_zeros(*values.shape[:2], count, dtype=torch.int64)
    return totals.scatter_add_(2, slots.long()[:, None].expand_as(values), values.long())


@has_kernel
def sum_floats(values: Tensor, slots: Tensor, count: int) -> Tensor:
    """Return the (B, C, count) float64 sums of (B, C, N) floats of up to 32 bits. The twins differ by rounding."""
    return sum_in_float64(values, slots, count)


def sum_in_float64(values: Tensor, slots: Tensor, count: int) -> Tensor:
    """Return the (B, C, count) sums of (B, C, N) floats of any width over int64 slots, a few channels at a time."""
    add, bytes_each = (sum_by_sorting, 32) if values.is_cuda else (_sum_in_order, 8)
    channels = block_length(values.device, bytes_each * slots.numel(), values.shape[1])
    return torch.cat([add(part, slots, count) for part in values.split(channels, dim=1)], dim=1)


def sum_by_sorting(values: Tensor, slots: Tensor, count: int) -> Tensor:
    """Sum as PyTorch must on CUDA, where its scatter would add in any order."""
    return sum_by_group(values.mT.double(), slots, count).mT


def _sum_in_order(values: Tensor, slots: Tensor, count: int) -> Tensor:
    totals = values.new_zeros(*values.shape[:2], count, dtype=torch.float64)
    return totals.scatter_add_(2, slots[:, None].expand_as(values), values.double())
