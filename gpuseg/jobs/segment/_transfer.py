"""Copies to and from the device that leave it free to compute: pinned memory, and a stream each way."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import numpy as np
import torch
from torch import Tensor

from gpuseg._core.memory import is_out_of_memory
from gpuseg.jobs.segment._segmenter import Bytes

BATCHES_ON_DEVICE = 3  # one arriving, one being segmented and one leaving


class Transfer:
    """For the CPU, where nothing needs to move."""

    def computing(self) -> AbstractContextManager[object]:
        return nullcontext()

    def staged(self, inputs: np.ndarray, outputs: np.ndarray) -> AbstractContextManager[tuple[Bytes, Bytes]]:
        """Give the inputs on the device, with room for the outputs, and then fetch those. Only this thread waits."""
        return nullcontext((inputs, outputs))


class CudaTransfer(Transfer):
    def __init__(self, device: torch.device) -> None:
        self._compute = torch.cuda.current_stream(device)
        self._device = self._compute.device  # with its index, as "cuda" means another one on another thread
        self._up, self._down = torch.cuda.Stream(self._device), torch.cuda.Stream(self._device)
        self._room = threading.Semaphore(BATCHES_ON_DEVICE)

    @contextmanager
    def computing(self) -> Iterator[None]:
        with _on_stream(self._compute):
            yield
        self._down.wait_stream(self._compute)  # now, before the next batch's work is queued

    @contextmanager
    def staged(self, inputs: np.ndarray, outputs: np.ndarray) -> Iterator[tuple[Bytes, Bytes]]:
        with self._room:
            on_device = self._upload(inputs, len(outputs))
            yield on_device or (inputs, outputs)  # without room, the segmenter moves a few rows at a time
            if on_device:
                self._download(on_device[1], outputs)

    def _upload(self, inputs: np.ndarray, output_bytes: int) -> tuple[Tensor, Tensor] | None:
        with _on_stream(self._up):
            try:
                there, room = (self._empty(size) for size in (len(inputs), output_bytes))
            except torch.OutOfMemoryError:
                return None
            pinned = _pinned(len(inputs))
            pinned.numpy()[:] = inputs
            there.copy_(pinned, non_blocking=True)
            _wait_for(self._up)
        for tensor in (there, room):
            tensor.record_stream(self._compute)
        return there, room

    def _download(self, there: Tensor, outputs: np.ndarray) -> None:
        with _on_stream(self._down):
            pinned = _pinned(len(outputs)).copy_(there, non_blocking=True)
            _wait_for(self._down)
        outputs[:] = pinned.numpy()

    def _empty(self, size: int) -> Tensor:
        return torch.empty(size, dtype=torch.uint8, device=self._device)


def _pinned(size: int) -> Tensor:
    try:
        return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
    return torch.empty(size, dtype=torch.uint8, device="cpu")  # some systems pin little, and this is only slower


def _wait_for(stream: torch.cuda.Stream) -> None:
    stream.record_event(torch.cuda.Event(blocking=True)).synchronize()  # sleeps, where the default would spin


@contextmanager
def _on_stream(stream: torch.cuda.Stream) -> Iterator[None]:
    with torch.cuda.device(stream.device), torch.cuda.stream(stream):
        yield


def transfer_for(device: torch.device) -> Transfer:
    return CudaTransfer(device) if device.type == "cuda" else Transfer()
