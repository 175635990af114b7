"""Expressions that errors offer for turning what arrived into a tensor. Each runs as it is printed."""

from collections.abc import Sequence
from numbers import Number
from os import PathLike
from typing import Any


def looks_channels_last(shape: Sequence[int]) -> bool:
    return len(shape) > 2 and shape[-1] <= 4 < min(shape[-3:-1])


def channels_first(ndim: int) -> str:
    return f".movedim(-1, {-4 if ndim == 5 else -3})"


def conversion(name: str, value: Any, is_image: bool) -> str:
    """Return the expression that makes a tensor of the argument `name`, or "" if there is none."""
    if hasattr(value, "getbands"):
        return _from_pillow(name, value.mode, is_image)
    if hasattr(value, "__array_interface__") and getattr(value, "shape", None):
        # `from_numpy` refuses negative strides, as of `bgr[..., ::-1]`, and the other byte order. A copy has neither.
        copy = "copy()" if value.dtype.isnative else f'astype("{value.dtype.name}")'
        axes = channels_first(value.ndim) if is_image and looks_channels_last(value.shape) else ""
        return f"torch.from_numpy({name}.{copy}){axes}"
    if isinstance(value, str | PathLike):
        return f"gpuseg.io.read_image({name})" if is_image else ""
    is_numeric = isinstance(value, Sequence | Number) or hasattr(value, "__dlpack__")
    return f"torch.as_tensor({name})" if is_numeric else ""


def _from_pillow(name: str, mode: str, is_image: bool) -> str:
    if mode == "1":  # Pillow's True is the byte 255, which is no valid bool
        return f'torch.from_numpy(numpy.array({name}.convert("L")) > 0)'
    if mode.startswith("I;16"):  # which may be big-endian
        return f'torch.from_numpy(numpy.array({name}).astype("uint16"))'
    if mode in ("L", "I", "F") or (mode == "P" and not is_image):  # a label map's palette indices are its labels
        return f"torch.from_numpy(numpy.array({name}))"
    if is_image:
        return f'torch.from_numpy(numpy.array({name}.convert("RGB"))){channels_first(3)}'
    return f'torch.from_numpy(numpy.array({name}.convert("L")))'
