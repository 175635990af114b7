"""Scattered minima and maxima of integers: (n,) `values` go to an (n,) `index` of a contiguous (m,) `table`.

On CUDA, `scatter_reduce` is a compare-and-swap loop even for a value that changes nothing, and those to one address
take turns. Here such a value stays clear of its address, so any number may go to a dummy entry that none can beat.
Floats that are not negative have the order of their bits, and may be passed as integer views.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from gpuseg.ops.backend import has_kernel


@has_kernel
def scatter_min_(table: Tensor, index: Tensor, values: Tensor) -> Tensor:
    """Lower `table[index[i]]` to `values[i]`, and return the table."""
    return _scatter_(table, index, values, "amin")


@has_kernel
def scatter_max_(table: Tensor, index: Tensor, values: Tensor) -> Tensor:
    """Raise `table[index[i]]` to `values[i]`, and return the table."""
    return _scatter_(table, index, values, "amax")


def _scatter_(table: Tensor, index: Tensor, values: Tensor, reduce: str) -> Tensor:
    if not table.is_cuda:
        return table.scatter_reduce_(0, index, values, reduce)
    # Each value that cannot win gets a spare entry of its own, since dropping it would take a wait.
    wins = (torch.lt if reduce == "amin" else torch.gt)(values, table.index_select(0, index))
    spare = torch.arange(len(table), len(table) + len(index), device=table.device)
    widened = pad(table, (0, len(index))).scatter_reduce_(0, index.where(wins, spare), values, reduce)
    return table.copy_(widened[: len(table)])
