"""How much memory a device has, and how much of it one chunk may take."""

import torch

from gpuseg._core.options import current_options
from gpuseg._core.sizes import check_room, host_bytes

CPU_CHUNK_BYTES = 80 * 2**20  # two or three photographs: the arrays of one step then stay in the cache
# From the CUDA runtime and Triton, from the CPU's allocator, and from cuBLAS, cuSOLVER and cuDNN
OUT_OF_MEMORY_WORDS = ("out of memory", "can't allocate memory", "ALLOC_FAILED")


def device_bytes(device: torch.device) -> int:
    """Return the memory that the device has in all."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return host_bytes()


def chunk_bytes(device: torch.device) -> int:
    """Return the working memory of one chunk: cache-sized on the CPU, half of what is free on CUDA."""
    if (chosen := current_options().chunk_bytes) is not None:
        return chosen
    if device.type != "cuda":
        # glibc keeps freed memory up to twice the largest block it has seen, if that is under 32 MiB. Showing
        # it one, never touched, spares every chunk from faulting its working memory in afresh.
        torch.empty(31 * 2**20, dtype=torch.uint8, device=device)
        return CPU_CHUNK_BYTES
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return (torch.cuda.mem_get_info(device)[0] + cached) // 2


def is_out_of_memory(error: BaseException) -> bool:
    """Say whether an error means that the host or a device ran out of memory, so that less work might succeed."""
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    return isinstance(error, RuntimeError) and any(words in str(error) for words in OUT_OF_MEMORY_WORDS)


def check_fits(what: str, needed: int, device: torch.device, remedy: str) -> None:
    """Refuse work that the device could not hold, before any of it is allocated."""
    check_room(what, needed, str(device), device_bytes(device), remedy)
