"""Small tables kept on the device, because copying one there makes the host wait."""

from functools import lru_cache

import torch
from torch import Tensor


@lru_cache(maxsize=256)
def table(values: tuple, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return `values` as a tensor that is shared, and must not be written to."""
    return torch.tensor(values, dtype=dtype, device=device)
