"""Chooses between an operation and its Triton twin."""

import os
import threading
import warnings
from collections.abc import Callable
from functools import cache, wraps
from importlib import import_module
from importlib.util import find_spec
from typing import Any, TypeVar, cast

import torch

from gpuseg._core.memory import is_out_of_memory
from gpuseg._core.options import current_options

Operation = TypeVar("Operation", bound=Callable[..., Any])

AUTO_DEVICE = "cuda"  # the kind of device on which "auto" tries the kernels
_kernels_work: dict[torch.device, bool] = {}  # on each device that "auto" has tried
_lock = threading.RLock()


@cache
def _has_triton() -> bool:
    return find_spec("triton") is not None


def _passes_trial(device: torch.device) -> bool:
    """Run one kernel, the first time that a device is used. Stages size their blocks by the answer."""
    if device not in _kernels_work:
        with _lock:
            if device not in _kernels_work:
                try:
                    _run_a_kernel(device)
                    _kernels_work[device] = True
                except Exception as error:
                    _give_up(device, error)
    return _kernels_work[device]


def _run_a_kernel(device: torch.device) -> None:
    chain = torch.tensor([0, 0, 1], dtype=torch.int32, device=device)
    with torch.cuda.device_of(chain):
        roots = import_module("gpuseg.ops.graph.pointers_kernels").roots(chain, len(chain))
    if roots.any():
        raise RuntimeError("a trial kernel gave a wrong result")


def _give_up(device: torch.device, error: Exception) -> None:
    """Send the device's work to PyTorch from now on, unless PyTorch would meet the same error.

    What stops Triton from building a kernel comes as almost any exception, so it is the others that are picked out.
    """
    if is_out_of_memory(error) or isinstance(error, torch.AcceleratorError):
        raise error
    torch.get_device_module(device).synchronize(device)  # raises after a fault, which Triton calls a RuntimeError
    with _lock:
        is_news = _kernels_work.get(device, True)
        _kernels_work[device] = False
    if is_news:
        warnings.warn(
            f"gpuseg cannot use its Triton kernels on {device}, and runs its slower PyTorch code there. They need a "
            "C compiler, Python.h, libcuda.so.1 and a card that Triton supports. To choose PyTorch without this "
            f'warning, use gpuseg.options(backend="torch"). The cause was {type(error).__name__}: {error}',
            RuntimeWarning,
            stacklevel=2,
        )


def uses_kernels(device: torch.device) -> bool:
    """Say whether the current options send work on this device to the Triton kernels."""
    backend = current_options().backend
    if backend != "triton":
        return backend == "auto" and device.type == AUTO_DEVICE and _has_triton() and _passes_trial(device)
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
    If a twin fails to compile, "auto" runs the operation instead, so only its last launch may change an input.
    """

    @wraps(operation)
    def dispatch(first: torch.Tensor, *rest: Any, **keywords: Any) -> Any:
        if uses_kernels(first.device):
            try:
                twin = getattr(import_module(f"{operation.__module__}_kernels"), operation.__name__)
                with torch.cuda.device_of(first):  # Triton launches on the current device
                    return twin(first, *rest, **keywords)
            except Exception as error:
                if current_options().backend == "triton":
                    raise
                _give_up(first.device, error)
        return operation(first, *rest, **keywords)

    return cast(Operation, dispatch)
