"""Checks of scalar parameters. Each error names the argument, what arrived and what would do."""

import math
from collections.abc import Collection, Sequence
from numbers import Integral, Real
from typing import Any


def _unwrapped(value: Any) -> Any:
    """Return the number in a tensor or array of no axes, such as `edge_index.max() + 1`."""
    return value.item() if getattr(value, "ndim", None) == 0 else value


def check_integer(name: str, value: object, *, minimum: int, maximum: float = math.inf) -> int:
    """Return `value` as an int, if it is one within the bounds."""
    value = _unwrapped(value)
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, got {type(value).__name__} {value!r}")
    _check_range(name, int(value), minimum, maximum)
    return int(value)


def check_number(name: str, value: object, *, minimum: float = 0, maximum: float = math.inf) -> float:
    """Return `value` as a float, if it is a finite number within the bounds."""
    value = _unwrapped(value)
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, got {type(value).__name__} {value!r}")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, got {value}")
    _check_range(name, float(value), minimum, maximum)
    return float(value)


def check_positive(name: str, value: object) -> float:
    """Return `value` as a float, if it is a finite number above zero."""
    number = check_number(name, value, minimum=-math.inf)
    if number <= 0:
        raise ValueError(f"{name} must be greater than 0, got {value}")
    return number


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in tuple(choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")


def _check_range(name: str, value: float, minimum: float, maximum: float) -> None:
    if value < minimum:
        raise ValueError(f"{name} must be at least {minimum:,}, got {value:,}")
    if value > maximum:
        raise ValueError(f"{name} must be at most {maximum:,}, got {value:,}")


def check_flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"{name} must be True or False, got {type(value).__name__} {value!r}")
    return value


def check_spacing(spacing: Any, dims: int) -> list[float]:
    """Return a pixel's extent along each of `dims` axes; ones for None."""
    if spacing is None:
        return [1.0] * dims
    steps = spacing.tolist() if hasattr(spacing, "tolist") else spacing
    if not isinstance(steps, Sequence) or len(steps) != dims:
        raise ValueError(f"spacing must be {dims} numbers, for ({', '.join('DHW'[-dims:])}), got {spacing!r}")
    return [check_positive("spacing", step) for step in steps]
