"""What the contract tests need to know of a public function. Cases are listed in the files of `cases/`."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves


@dataclass(frozen=True)
class Case:
    function: Callable
    tensors: dict  # CPU tensors by argument name; if `batched`, each has the batch axis first
    options: dict = field(default_factory=dict)  # the other arguments
    note: str = ""
    batched: bool = True
    takes_lists: bool = False  # of mixed sizes, cut from the last two axes of every tensor that has them
    tolerance: float = 0  # for float results, between batches, chunks and devices; 0 asks for the same bits
    # Given one item's result from a batch and its result alone, as lists of tensors, drops the batch's padding.
    unpad: Callable = lambda from_batch, alone: from_batch
    covers: Callable | None = None  # the public name, when `function` is a wrapper around it

    def __str__(self):
        public = self.covers or self.function
        return "-".join(filter(None, [f"{public.__module__.split('.')[1]}.{public.__name__}", self.note]))

    def on(self, device):
        return {name: tensor.to(device, copy=True) for name, tensor in self.tensors.items()}

    def run(self, tensors):
        """Return the tensors of the result, in a flat list."""
        return tensors_of(self.function(**tensors, **self.options))

    def assert_same(self, actual, expected, *, exactly=False):
        tolerance = 0 if exactly else self.tolerance
        assert len(actual) == len(expected) > 0
        for a, b in zip(actual, expected, strict=True):
            allowed = tolerance if a.is_floating_point() else 0
            torch.testing.assert_close(a.cpu(), b.cpu(), rtol=allowed, atol=allowed)


def tensors_of(result):
    return [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]


class RequireDevice(TorchFunctionMode):
    """Fails on a tensor made without `device=`, which would land on the default device, not the input's."""

    FACTORIES = frozenset(
        getattr(torch, name)
        for name in (
            *("arange", "empty", "eye", "full", "linspace", "logspace", "ones", "zeros", "tensor"),
            *("as_tensor", "rand", "randint", "randn", "randperm", "scalar_tensor", "tril_indices", "triu_indices"),
        )
    )

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        is_placed = func not in self.FACTORIES or kwargs.get("device") is not None
        assert is_placed, f"torch.{func.__name__} without device="
        return func(*args, **kwargs)
