"""Rows that set the kernel path beside PyTorch's. Kernels are timed on a GPU only."""

from functools import partial

import gpuseg
from tests.support.counters import count


def on_backend(backend, function):
    with gpuseg.options(backend=backend):
        return function()


def saving(bench, case, function, *, plain=None, at_least=3):
    """Add a row with the larger of the cuts in launches and in bytes moved. `plain` stands in for PyTorch's path."""
    plain = partial(on_backend, "torch", plain or function)
    plain()  # which fills any cached table
    before, after = count(plain, bench.device), count(function, bench.device, kernels=True)
    detail = (
        f"{before.launches:,} launches to {after.launches:,}; {before.waits} waits to {after.waits}; "
        f"{before.moved_bytes / 1e6:,.1f} MB to {after.moved_bytes / 1e6:,.1f}"
    )
    launches, moved = before.launches / after.launches, before.moved_bytes / after.moved_bytes
    measure = "launches" if launches > moved else "bytes moved"
    bench.row(f"{case}: {measure}, PyTorch over kernels", max(launches, moved), "x", at_least=at_least, detail=detail)
    if bench.device.type == "cuda":
        bench.versus(f"{case}: time, PyTorch over kernels", partial(on_backend, "triton", function), plain)
