"""Chooses the device of a run."""

import ctypes
import platform
import re

import loky
import torch


def choose_device(name: str, local_rank: int | None = None) -> torch.device:
    """Return the device called `name`; "auto" is CUDA where there is one, and otherwise the CPU.

    Processes that share a machine each pass their own `local_rank`, from 0, and get its CUDA devices in turn.
    """
    index = check_device_name(name)
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name != "cpu" and index >= (count := torch.cuda.device_count()):
        raise ValueError(f"device {name} is not available: PyTorch finds {count} CUDA device(s); use cpu or auto")
    return torch.device("cuda", local_rank % count) if name == "cuda" and local_rank is not None else torch.device(name)


def check_device_name(name: str) -> int:
    """Return the index in a device's name, or 0."""
    if name.startswith("mps"):
        raise ValueError("device must be cpu on a Mac, since Apple's MPS has no float64")
    if not (parts := re.fullmatch(r"auto|cpu|cuda(?::(0|[1-9][0-9]*))?", name)):
        raise ValueError(f"device must be auto, cpu, cuda or cuda:N, got {name!r}")
    return int(parts[1] or 0)


def usable_cores() -> int:
    """Return the cores that this process's affinity and its container's quota allow."""
    return loky.cpu_count()


def trim_heap() -> None:
    """Give freed host memory back to the system. glibc keeps it for each thread, and a long run's peak creeps up."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
