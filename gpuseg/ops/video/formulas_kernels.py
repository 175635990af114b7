"""`formulas.py` for Triton: each function's own source, compiled with these primitives in place of PyTorch's."""

from dataclasses import asdict
from types import FunctionType
from typing import Any

import triton
import triton.language as tl

from gpuseg.ops.video import formulas

LEAST_WEIGHT, FAR_AWAY, TUNING = map(tl.constexpr, (formulas.LEAST_WEIGHT, formulas.FAR_AWAY, formulas.TUNING))
vars(TUNING).update(asdict(formulas.TUNING))  # the interpreter does not look inside a constexpr
Tensor = tl.tensor


@triton.jit
def above(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return (a > b).to(tl.float32)


@triton.jit
def below(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return (a < b).to(tl.float32)


@triton.jit
def at_most(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return (a <= b).to(tl.float32)


@triton.jit
def absolute(a: tl.tensor) -> tl.tensor:
    return tl.abs(a)


@triton.jit
def floor_(a: tl.tensor) -> tl.tensor:
    return a.to(tl.int32).to(tl.float32)  # for a ≥ 0; `tl.floor` flushes subnormal numbers


@triton.jit
def divide(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.div_rn(a, b)


@triton.jit
def minimum_(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.minimum(a, b)


@triton.jit
def maximum_(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.maximum(a, b)


maximum = maximum_


def __getattr__(name: str) -> Any:
    """Tell type checkers that the loop below defines more names."""
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


for _name, _formula in vars(formulas).items():
    if isinstance(_formula, FunctionType) and _name not in globals():
        globals()[_name] = triton.jit(FunctionType(_formula.__code__, globals()))
