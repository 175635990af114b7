"""Sums over regions, and their transpose. Each is the other's gradient, so both passes are repeatable on CUDA."""

from typing import Any

import torch
from torch import Tensor

from gpuseg._core.memory import chunk_bytes
from gpuseg.ops.sums import sum_by_group

CPU_BLOCK = 2**19  # values widened to float64 at a time, so that they stay in the cache


def sum_slots(values: Tensor, slots: Tensor, count: int) -> Tensor:
    """Return the (B, C, count) float64 sums of (B, C, N) floats over their (B, N) slots."""
    return _Sum.apply(values, slots, count)


def spread_slots(table: Tensor, slots: Tensor) -> Tensor:
    """Return the (B, C, N) entries of a (B, C, count) table at (B, N) slots."""
    if not table.is_floating_point():
        return _gather(table, slots)
    return _Spread.apply(table, slots)


def _gather(table: Tensor, slots: Tensor) -> Tensor:
    if table.dtype == torch.uint16:  # which has no gather of its own
        return _gather(table.view(torch.int16), slots).view(torch.uint16)
    return table.gather(2, slots[:, None].expand(-1, table.shape[1], -1))


def _sum_block(values: Tensor, slots: Tensor, count: int) -> Tensor:
    if values.is_cuda:
        return sum_by_group(values.mT.double(), slots, count).mT
    totals = values.new_zeros(*values.shape[:2], count, dtype=torch.float64)
    return totals.scatter_add_(2, slots[:, None].expand_as(values), values.double())  # in order, on the CPU


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(values: Tensor, slots: Tensor, count: int) -> Tensor:
        block = chunk_bytes(values.device) // 32 if values.is_cuda else CPU_BLOCK
        channels = max(1, block // max(1, slots.numel()))
        return torch.cat([_sum_block(part, slots, count) for part in values.split(channels, dim=1)], dim=1)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple, output: Tensor) -> None:
        ctx.dtype = inputs[0].dtype
        ctx.save_for_backward(inputs[1])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple:
        return spread_slots(gradient.to(ctx.dtype), ctx.saved_tensors[0]), None, None


class _Spread(torch.autograd.Function):
    @staticmethod
    def forward(table: Tensor, slots: Tensor) -> Tensor:
        return _gather(table.contiguous(), slots)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple, output: Tensor) -> None:
        ctx.count = inputs[0].shape[2]
        ctx.save_for_backward(inputs[1])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple:
        return sum_slots(gradient, ctx.saved_tensors[0], ctx.count).to(gradient.dtype), None
