"""How much memory a device has, and how much of it one chunk may take."""

import os
import sys

import torch

from gpuseg._core.options import current_options

CPU_CHUNK_BYTES = 80 * 2**20  # two or three photographs: the arrays of one step then stay in the cache


def device_bytes(device: torch.device) -> int:
    """Return the memory that the device has in all."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    if sys.platform == "win32":  # no sysconf: the allocator is left to refuse
        return sys.maxsize
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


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


def check_fits(what: str, needed: int, device: torch.device, remedy: str) -> None:
    """Refuse work that the device could not hold, before any of it is allocated."""
    if needed > (total := device_bytes(device)):
        raise ValueError(
            f"{what} needs about {needed / 2**30:,.1f} GiB, and {device} has {total / 2**30:,.1f} GiB; {remedy}"
        )
