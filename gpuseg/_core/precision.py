"""Keeps the caller's autocast and TF32 settings from lowering the precision of a stage."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from typing import ParamSpec, TypeVar

import torch
from torch import Tensor

P = ParamSpec("P")
R = TypeVar("R")


def full_precision(function: Callable[P, R]) -> Callable[P, R]:
    """Run `function` with autocast off. Autocast belongs to the thread, so no global flag is touched."""

    @wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> R:
        with ExitStack() as stack:
            for device_type in ("cpu", "cuda"):
                if torch.is_autocast_enabled(device_type):
                    stack.enter_context(torch.autocast(device_type, enabled=False))
            return function(*args, **kwargs)

    return guarded


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """Return `a @ b`, through float64 if the caller has allowed TF32 or bfloat16 in float32 products."""
    settings = torch.backends.cuda.matmul if a.is_cuda else torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    if a.dtype == torch.float32 and settings.fp32_precision in ("tf32", "bf16"):
        return (a.double() @ b.double()).float()
    return a @ b
