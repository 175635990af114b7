"""Counts of what predicts GPU time, which can be taken on any device."""

import weakref
from contextlib import contextmanager
from dataclasses import dataclass
from unittest import mock

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import gpuseg

# On CUDA, the host cannot go on until each of these has run.
WAITS = {
    *("_local_scalar_dense", "equal", "is_nonzero", "nonzero", "masked_select", "masked_scatter_"),
    *("bincount", "_unique2", "unique_dim", "unique_consecutive", "repeat_interleave"),
}
INDEXING = {"index", "index_put", "index_put_"}  # these wait if an index is a mask
ALLOCATIONS = {"empty", "empty_like", "empty_strided", "new_empty"}


@dataclass
class Counts:
    operations: int = 0  # calls into PyTorch's dispatcher, views included
    launches: int = 0  # those that run on the device, and Triton kernels
    kernels: int = 0  # Triton kernels alone
    waits: int = 0
    peak_bytes: int = 0  # of tensors made inside, without the scratch memory within an operation


class Counter(TorchDispatchMode):
    """`with Counter() as counter: ...` fills `counter.counts`."""

    def __init__(self):
        super().__init__()
        self.counts = Counts()
        self.paused = False
        self._live_bytes = 0

    def __enter__(self):
        def tolist(tensor):  # a wait on CUDA, which on the CPU never reaches the dispatcher
            self.counts.waits += not self.paused
            return torch._C.TensorBase.tolist(tensor)

        self._patch = mock.patch.object(torch.Tensor, "tolist", tolist)
        self._patch.start()
        return super().__enter__()

    def __exit__(self, *error):
        self._patch.stop()
        return super().__exit__(*error)

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if self.paused:
            return result
        name = func.__name__.split(".")[0]
        inputs = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        self.counts.operations += 1
        self.counts.launches += not (func.is_view or name in ALLOCATIONS)
        by_mask = name in INDEXING and any(index is not None and index.dtype == torch.bool for index in args[1])
        self.counts.waits += name in WAITS or by_mask

        known = {tensor.untyped_storage().data_ptr() for tensor in inputs}
        for output in tree_leaves(result):
            if isinstance(output, torch.Tensor) and (storage := output.untyped_storage()).data_ptr() not in known:
                self._add_bytes(storage.nbytes())
                weakref.finalize(storage, self._add_bytes, -storage.nbytes())
        return result

    def _add_bytes(self, change):
        self._live_bytes += change
        self.counts.peak_bytes = max(self.counts.peak_bytes, self._live_bytes)


@contextmanager
def counting_kernels(counter):
    """Count Triton launches too. What its interpreter does inside one is not counted."""
    from gpuseg.ops import launch

    program_type = type(launch.lanes)
    run = program_type.run

    def counted(*arguments, **keywords):
        counter.counts.kernels += 1
        counter.counts.launches += 1
        counter.paused = True
        try:
            return run(*arguments, **keywords)
        finally:
            counter.paused = False

    with mock.patch.object(program_type, "run", counted):
        yield


@contextmanager
def kernel_path(device):
    """Use the kernels. The interpreter runs programs one by one, so it gets few and large ones."""
    from gpuseg.ops import launch

    block_size = launch.BLOCK_SIZE if device.type == "cuda" else 2**16
    quiet = np.errstate(all="ignore")  # idle lanes divide by zero
    with gpuseg.options(backend="triton"), mock.patch.object(launch, "BLOCK_SIZE", block_size), quiet:
        yield


def count(function, device, *, kernels=False):
    """Return the counts of one call, with its batch in one chunk."""
    with gpuseg.options(backend="torch", chunk_bytes=2**50), Counter() as counter:
        if kernels:
            with kernel_path(device), counting_kernels(counter):
                function()
        else:
            function()
    return counter.counts
