"""Chooses between an operation and its Triton twin."""

import os
import shutil
from collections.abc import Callable
from functools import cache, wraps
from importlib import import_module
from importlib.util import find_spec
from typing import Any, TypeVar, cast

import torch

from gpuseg._core.options import current_options

Operation = TypeVar("Operation", bound=Callable[..., Any])


@cache
def _has_triton() -> bool:
    return find_spec("triton") is not None


@cache
def _has_c_compiler() -> bool:
    """Triton builds its launchers with one, and slim CUDA containers have none."""
    return bool(os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang"))


def uses_kernels(device: torch.device) -> bool:
    """Say whether the current options send work on this device to the Triton kernels."""
    backend = current_options().backend
    if backend != "triton":
        return backend == "auto" and device.type == "cuda" and _has_triton() and _has_c_compiler()
    if not _has_triton():
        raise ValueError('backend="triton" needs the triton package; install it, or use backend="auto"')
    if device.type != "cuda" and os.environ.get("TRITON_INTERPRET") != "1":
        raise ValueError(
            f'backend="triton" needs CUDA tensors, got {device}; move them there, use backend="auto", '
            "or set TRITON_INTERPRET=1 to run the kernels in Triton's interpreter"
        )
    return True


def has_kernel(operation: Operation) -> Operation:
    """Mark an operation of `x.py` whose twin, of the same name and signature, is in `x_kernels.py`.

    The first argument's device decides. The twins give the same bits, unless their tests declare a tolerance.
    """

    @wraps(operation)
    def dispatch(first: torch.Tensor, *rest: Any, **keywords: Any) -> Any:
        if not uses_kernels(first.device):
            return operation(first, *rest, **keywords)
        twin = getattr(import_module(f"{operation.__module__}_kernels"), operation.__name__)
        with torch.cuda.device_of(first):  # Triton launches on the current device
            return twin(first, *rest, **keywords)

    return cast(Operation, dispatch)
