"""Float sums by group, in an order that is the same on every run."""

import torch
from torch import Tensor


def add_rows_(totals: Tensor, group: Tensor, rows: Tensor) -> Tensor:
    """Add (N, ...) `rows` into (G, ...) `totals` at the (N,) int64 `group` of each, in place."""
    if totals.is_cuda:  # there index_add_ uses atomics, while index_put_ sorts; on the CPU it is the reverse
        return totals.index_put_((group,), rows, accumulate=True)
    return totals.index_add_(0, group, rows)


def sum_by_group(values: Tensor, group: Tensor, count: int) -> Tensor:
    """Return the (B, count, ...) sums of (B, N, ...) `values` over (B, N) int64 groups from 0 to `count` - 1."""
    batch, _, *rest = values.shape
    flat_group = group + count * torch.arange(batch, device=group.device)[:, None]
    totals = add_rows_(values.new_zeros(batch * count, *rest), flat_group.flatten(), values.flatten(0, 1))
    return totals.view(batch, count, *rest)
