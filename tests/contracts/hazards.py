"""Dispatch modes that show on any processor what would go wrong only on another one, or on a GPU."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.contracts.harness import tensors_of

aten = torch.ops.aten


def name_of(func):
    return func.__name__.split(".")[0]


class UnevenProducts(TorchDispatchMode):
    """Sums the terms of a matrix product in an order that depends on the entry's place, as a library's tiles do.

    Equal rows, and equal columns, then round differently. Products that are exact in any order stay so.
    """

    PRODUCTS = (aten.mm, aten.bmm, aten.addmm, aten.addmm_, aten.baddbmm, aten.baddbmm_)

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func.overloadpacket not in self.PRODUCTS or "out" in kwargs:
            return func(*args, **kwargs)
        *added, a, b = args
        terms = torch.arange(a.shape[-1], device=a.device)
        others = [
            func(*(tensor.clone() for tensor in added), a[..., order], b[..., order, :], **kwargs)
            for order in (terms.flip(0), terms.roll(len(terms) // 2))
        ]
        result = func(*args, **kwargs)
        rows, columns = (torch.arange(length, device=a.device) for length in result.shape[-2:])
        tile = (rows[:, None] + columns) % 3
        return result.copy_(torch.where(tile == 0, result, torch.where(tile == 1, *others)))


def overlaps_itself(tensor):
    """Whether an axis steps by less than the axes of smaller stride span."""
    span = 1
    for stride, length in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if length > 1 and stride < span:
            return tensor.numel() > 0
        span += stride * (length - 1)
    return False


class RefuseCudaHazards(TorchDispatchMode):
    """Fails on operations that are harmless on the CPU alone."""

    # CUDA builds of PyTorch compile these with NVRTC on first use, as they do `special_*`.
    JITTED = frozenset(
        (
            *("prod", "exp2", "erfc", "erfinv", "lgamma", "mvlgamma", "digamma", "polygamma", "i0", "sinc"),
            *("gcd", "lcm", "_linalg_det", "_linalg_slogdet"),  # determinants call prod
        )
    )

    JITTED_IF_COMPLEX = frozenset(("abs", "angle", "sgn", "neg", "reciprocal", "sqrt", "rsqrt", "pow", "exp", "log"))

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, name_of(func).removesuffix("_")
        given = dict(zip((argument.name for argument in func._schema.arguments), args, strict=False)) | kwargs
        for argument in func._schema.arguments:
            if argument.alias_info and argument.alias_info.is_write and torch.Tag.inplace_view not in func.tags:
                # CUDA may write to a dense copy, and copy all of that back.
                written = tensors_of(given.get(argument.name))
                assert not any(map(overlaps_itself, written)), f"{name} writes to a view that overlaps itself"
        is_complex = name in self.JITTED_IF_COMPLEX and any(tensor.is_complex() for tensor in tensors_of(args))
        assert not (name in self.JITTED or name.startswith("special_") or is_complex), f"{name} needs NVRTC"
        return func(*args, **kwargs)


class SwapLoops(TorchDispatchMode):
    """Counts the values of scattered minima and maxima, each of which is a compare-and-swap loop on CUDA."""

    def __init__(self):
        super().__init__()
        self.values = 0
        self.busiest = 0  # the most that one call sends to one address

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if name_of(func).startswith("scatter_reduce") and args[4] in ("amin", "amax") and args[2].numel():
            table, axis, index = args[:3]
            visits = torch.zeros_like(table, dtype=torch.int64)
            visits.scatter_add_(axis, index, torch.ones_like(index, dtype=torch.int64))
            self.values += index.numel()
            self.busiest = max(self.busiest, int(visits.max()))
        return func(*args, **(kwargs or {}))
