"""Prepares one batch on a thread and a stream of its own, while the caller works on the one before.

A stream alone would not do: a segmenter waits for the device many times, and would hold up the caller's launches.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from contextvars import copy_context
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torchvision import tv_tensors

from gpuseg._samples import map_tensors

_END = object()


class Lane:
    """Where batches are prepared, on a device without streams."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def take(self, batch: Any) -> None:
        """On the caller's thread, before the lane starts on a batch."""

    def upload(self, batch: Any) -> Any:
        """On the lane's thread."""
        return map_tensors(lambda tensor: tensor.to(self.device), batch)

    def hand_back(self, batch: Any) -> None:
        """On the caller's thread, after the lane has launched all its work on a batch."""


class CudaLane(Lane):
    """One stream serves all epochs, since the allocator keeps a cache for each."""

    def __init__(self, device: torch.device) -> None:
        # Priority lets a segmenter's many short kernels in between the network's long ones.
        self._stream = torch.cuda.Stream(device, priority=-1)
        super().__init__(self._stream.device)  # with its index, as "cuda" means another one on another thread

    def take(self, batch: Any) -> None:
        self._pass(batch, torch.cuda.current_stream(self.device), self._stream)

    def upload(self, batch: Any) -> Any:
        # Never undone: going back to a new thread's device, GPU 0, would open a context there in every rank.
        torch.cuda.set_device(self.device)
        torch.cuda.set_stream(self._stream)
        return map_tensors(lambda tensor: _pinned(tensor).to(self.device, non_blocking=True), batch)

    def hand_back(self, batch: Any) -> None:
        self._pass(batch, self._stream, torch.cuda.current_stream(self.device))

    def _pass(self, batch: Any, source: torch.cuda.Stream, target: torch.cuda.Stream) -> None:
        """Let `target` read a batch once it is whole, and keep `source` from reusing its memory meanwhile."""

        def record(tensor: Tensor) -> Tensor:
            if tensor.device == self.device and tensor.layout == torch.strided:
                tensor.record_stream(target)
            return tensor

        target.wait_stream(source)
        map_tensors(record, batch)


def _pinned(tensor: Tensor) -> Tensor:
    if not tensor.is_cpu or tensor.layout != torch.strided or tensor.is_pinned():
        return tensor
    pinned = torch.empty_like(tensor, device="cpu", pin_memory=True).copy_(tensor)  # `pin_memory` refuses `expand`
    return tv_tensors.wrap(pinned, like=tensor) if isinstance(tensor, tv_tensors.TVTensor) else pinned


def lane_for(device: torch.device) -> Lane:
    if device.type != "cuda":
        return Lane(device)
    if not torch.cuda.is_available():
        raise ValueError(f'device is {device}, but PyTorch finds no CUDA device; use "cpu"')
    return CudaLane(device)


def _in_callers_modes(function: Callable[[], Any], device: torch.device) -> Callable[[], Any]:
    """Carry to another thread what belongs to this one: `gpuseg.options`, grad modes, autocast, the default device."""
    modes: list[Callable[[], AbstractContextManager[Any]]] = [
        partial(torch.inference_mode, torch.is_inference_mode_enabled()),  # first, as it also sets the grad mode
        partial(torch.set_grad_enabled, torch.is_grad_enabled()),
    ]
    for kind in {"cpu", device.type}:
        if torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind):
            # A cached cast would pass from one stream to the other with no wait.
            modes.append(partial(torch.autocast, kind, torch.get_autocast_dtype(kind), cache_enabled=False))
    if (default := torch.get_default_device()).type != "cpu":
        modes.append(lambda: default)

    def call() -> Any:
        with ExitStack() as stack:
            for mode in modes:
                stack.enter_context(mode())
            return function()

    return partial(copy_context().run, call)


def prefetched(loader: Iterable[Any], transform: Callable[[Any], Any], lane: Lane) -> Iterator[Any]:
    """Yield each batch transformed, with the next one under way.

    The loader is read on the caller's thread, and only while the lane is idle. So it forks its workers there, a
    loader that blocks can be interrupted, and it and the transform draw random numbers in a plain loop's order.
    """

    def prepare(batch: Any) -> Any:
        return transform(lane.upload(batch))

    batches = iter(loader)
    threads: list[threading.Thread] = []
    pool = ThreadPoolExecutor(1, "gpuseg-prefetch", lambda: threads.append(threading.current_thread()))

    def start(batch: Any) -> Any:
        lane.take(batch)
        return pool.submit(_in_callers_modes(partial(prepare, batch), lane.device))

    # `loaded` and `ready` live until the streams have next met, which also guards tensors inside other objects.
    try:
        loaded = next(batches, _END)
        pending = None if loaded is _END else start(loaded)
        while pending is not None:
            ready = pending.result()
            lane.hand_back(ready)
            try:
                loaded = next(batches, _END)
            except Exception:
                yield ready  # the error belongs to the batch after it
                raise
            pending = None if loaded is _END else start(loaded)
            yield ready
    finally:
        # The garbage collector may close this generator on the pool's own thread, which cannot wait for itself.
        pool.shutdown(wait=threading.current_thread() not in threads, cancel_futures=True)
        del batches  # a traceback keeps this frame, and would keep the loader's workers with it
