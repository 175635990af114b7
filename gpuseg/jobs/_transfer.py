"""Copies to and from the device that leave it free to compute: pinned memory, and a stream each way."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

import torch
from torch import Tensor

from gpuseg.jobs._results import Loaded

Maps = Sequence[Tensor | None]


class Transfer:
    """For the CPU, where nothing needs to move."""

    def computing(self) -> AbstractContextManager[object]:
        return nullcontext()

    def upload(self, batch: list[Loaded]) -> list[Loaded]:
        """Return a batch on the device if there is room. The calling thread waits, and the device does not."""
        return batch

    def download(self, maps: Maps) -> tuple[Maps, Callable[[], object]]:
        """Start copies to the host. Return them, and a function that waits until they are whole."""
        return maps, lambda: None

    def release(self) -> None:
        """Give back cached memory."""


class CudaTransfer(Transfer):
    def __init__(self, device: torch.device) -> None:
        self._compute = torch.cuda.current_stream(device)
        self._device = self._compute.device  # with its index, as "cuda" means another one on another thread
        self._up, self._down = torch.cuda.Stream(self._device), torch.cuda.Stream(self._device)

    def computing(self) -> AbstractContextManager[object]:
        return _on_stream(self._compute)

    def upload(self, batch: list[Loaded]) -> list[Loaded]:
        with _on_stream(self._up), suppress(torch.OutOfMemoryError):
            batch = [
                one._replace(image=self._send(one.image), mask=None if one.mask is None else self._send(one.mask))
                for one in batch
            ]
        self._up.synchronize()
        return batch

    def download(self, maps: Maps) -> tuple[Maps, Callable[[], object]]:
        self._down.wait_stream(self._compute)
        with _on_stream(self._down):
            return [None if one is None else self._fetch(one) for one in maps], self._down.record_event().synchronize

    def release(self) -> None:
        torch.cuda.empty_cache()

    def _send(self, tensor: Tensor) -> Tensor:
        copy = tensor.pin_memory().to(self._device, non_blocking=True)
        copy.record_stream(self._compute)
        return copy

    def _fetch(self, tensor: Tensor) -> Tensor:
        tensor.record_stream(self._down)
        pinned = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu", pin_memory=True)
        return pinned.copy_(tensor, non_blocking=True)


@contextmanager
def _on_stream(stream: torch.cuda.Stream) -> Iterator[None]:
    with torch.cuda.device(stream.device), torch.cuda.stream(stream):
        yield


def transfer_for(device: torch.device) -> Transfer:
    return CudaTransfer(device) if device.type == "cuda" else Transfer()
