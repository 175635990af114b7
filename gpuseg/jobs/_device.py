"""Chooses the device of a run."""

import re

import torch


def choose_device(name: str) -> torch.device:
    """Return the device called `name`; "auto" is CUDA where there is one, and otherwise the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if not (parts := re.fullmatch(r"cpu|cuda(?::(0|[1-9][0-9]*))?", name)):
        raise ValueError(f"device must be auto, cpu, cuda or cuda:N, got {name!r}")
    if name != "cpu" and int(parts[1] or 0) >= (count := torch.cuda.device_count()):
        raise ValueError(f"device {name} is not available: PyTorch finds {count} CUDA device(s); use cpu or auto")
    return torch.device(name)
