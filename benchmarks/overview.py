"""One table for all stages: time beside the fastest peer, and the counts that predict time on a GPU.

python -m benchmarks.overview NAME...    # only the rows whose names hold one of these words
"""

import statistics
import sys
import time
import warnings
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import torch

from benchmarks.bench import Bench
from benchmarks.workloads import WORKLOADS
from tests.support.counters import count

COLUMNS = ["Stage", "Input", "ms an item", "Speed", "Peer", "Peak MB", "Operations", "Waits", "Moved MB"]
TINY = 0.01
WORTH_REPEATING = 0.5  # seconds


def item_arrays(tensors):
    """Return each item's arrays as peers take them, which is images with their channels last."""
    laid_out = [tensor.movedim(-3, -1) if tensor.dtype == torch.uint8 else tensor for tensor in tensors]
    return list(zip(*(tensor.contiguous().numpy() for tensor in laid_out), strict=True))


def installed_peers(workload):
    """Return, by name, functions that run a peer over a list of items."""

    def over_items(peer, module, items):
        with warnings.catch_warnings(action="ignore"):  # such as that 20 iterations did not converge
            return [peer(module, *arrays) for arrays in items]

    labelled = ((*label.split(":"), peer) for label, peer in workload.peers.items())
    return {
        name: partial(over_items, peer, import_module(module))
        for name, module, peer in labelled
        if find_spec(module.partition(".")[0])
    }


def seconds(bench, functions):
    """Return each function's time: that of one run if it is long, and otherwise the median of several."""
    first = []
    for function in functions:
        start = time.perf_counter()
        function()
        first.append(time.perf_counter() - start)
    is_long = bench.device.type == "cpu" and (bench.quick or max(first) > WORTH_REPEATING)
    return first if is_long else bench.seconds(*functions, repeats=3)


def shown(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.2g}" if value < 10 else f"{value:.0f}"


def rows(bench, workload):
    on_gpu, peers = bench.device.type == "cuda", installed_peers(workload)
    for peer in peers.values():  # a first call may import or compile
        peer(item_arrays(workload.inputs(1, TINY)))
    large = 64 if on_gpu else 16
    cases = [("1", 1, 1), (f"{large}", large, 1), ("1, 10x", 1, 10)]
    for label, batch, scale in [("2, small", 2, TINY)] if bench.quick else cases:
        tensors = workload.inputs(batch, scale)
        ours = partial(workload.run, *(tensor.to(bench.device) for tensor in tensors))
        counts = count(ours, bench.device, kernels=on_gpu and find_spec("triton") is not None)  # and a warm-up
        if on_gpu and label != "1":  # peers run on the CPU, while time on a GPU is scarce
            peers = {}
        items = item_arrays(tensors)
        our_time, *their_times = seconds(bench, [ours, *(partial(peer, items) for peer in peers.values())])
        speed = peer = ""
        if peers:
            their_time, peer = min(zip(their_times, peers, strict=True))
            speed = f"{their_time / our_time:.2g}x" if their_time < 10 * our_time else f"{their_time / our_time:.0f}x"
            speed = f"**{speed}**" if their_time < our_time else speed
        sizes = shown(counts.peak_bytes / 1e6), f"{counts.operations:,}", counts.waits, shown(counts.moved_bytes / 1e6)
        yield [workload.name if batch * scale <= 1 else "", label, shown(1000 * our_time / batch), speed, peer, *sizes]


def batching(bench, workload):
    """A batch takes as many rounds as its slowest item, so one item is measured by the mean over the eight."""
    tensors = [tensor.to(bench.device) for tensor in workload.inputs(8, TINY if bench.quick else 1)]
    workload.run(*(tensor[:1] for tensor in tensors))  # fills any cache of constants
    together = count(partial(workload.run, *tensors), bench.device).operations
    alone = [
        count(partial(workload.run, *(tensor[item : item + 1] for tensor in tensors)), bench.device).operations
        for item in range(8)
    ]
    detail = f"{together:,} against {min(alone):,} to {max(alone):,}"
    bench.row(workload.name, together / statistics.mean(alone), "x", at_most=2, detail=detail)


def run(bench, workloads=WORKLOADS):
    bench.say(f"\n### Every stage\n\n| {' | '.join(COLUMNS)} |\n|{' --- |' * len(COLUMNS)}")
    for workload in workloads:
        for row in rows(bench, workload):
            bench.say(f"| {' | '.join(map(str, row))} |")
    bench.table("Operations for 8 items over one")
    for workload in workloads[:1] if bench.quick else workloads:
        batching(bench, workload)


if __name__ == "__main__":
    words = [word.lower() for word in sys.argv[1:]]
    chosen = [workload for workload in WORKLOADS if any(word in workload.name.lower() for word in words)]
    run(Bench("cuda" if torch.cuda.is_available() else "cpu"), chosen or WORKLOADS)
