"""Sums over regions, and their transpose. Each is the other's gradient, so both passes are repeatable on CUDA."""

from typing import Any

import torch
from torch import Tensor

from gpuseg._core.calls import retrying
from gpuseg._core.options import current_options, options
from gpuseg.ops.reduce.pixel_sums import sum_floats, sum_in_float64

# These lack most of PyTorch's indexing, so their bits are moved under a signed type.
SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


@retrying  # for the backward pass, which no public call surrounds
def sum_slots(values: Tensor, slots: Tensor, count: int) -> Tensor:
    """Return the (B, C, count) float64 sums of (B, C, N) floats over their (B, N) slots."""
    return _Sum.apply(values, slots, count)


def spread_slots(table: Tensor, slots: Tensor) -> Tensor:
    """Return the (B, C, N) entries of a (B, C, count) table at (B, N) slots."""
    if not table.is_floating_point():
        return _gather(table, slots)
    return _Spread.apply(table, slots)


def _gather(table: Tensor, slots: Tensor) -> Tensor:
    if table.dtype in SIGNED:
        return _gather(table.view(SIGNED[table.dtype]), slots).view(table.dtype)
    return table.gather(2, slots[:, None].expand(-1, table.shape[1], -1))


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(values: Tensor, slots: Tensor, count: int) -> Tensor:
        return (sum_in_float64 if values.dtype == torch.float64 else sum_floats)(values, slots, count)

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
        ctx.count, ctx.options = inputs[0].shape[2], current_options()
        ctx.save_for_backward(inputs[1])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple:
        with options(**ctx.options._asdict()):  # on CUDA this runs in another thread, which has none of the caller's
            return sum_slots(gradient, ctx.saved_tensors[0], ctx.count).to(gradient.dtype), None
