"""What every public result record can do: move between devices, and be saved and loaded."""

from importlib import import_module
from typing import Any, TypeVar

import torch
from torch import Tensor

Record = TypeVar("Record", bound=tuple)

PACKAGES = ("cluster", "features", "graph", "regions", "segment", "sift", "video")
_records: dict[tuple[str, str], Any] = {}


def public_record(cls: type[Record]) -> type[Record]:
    """Give a named tuple `to`, and save it under its public name, which outlives a move of its private module."""
    name = cls.__module__.split(".")[1], cls.__name__
    _records[name] = cls
    cls.to = to  # type: ignore[attr-defined]
    cls.__reduce__ = lambda self: (restore, (*name, tuple(self)))  # type: ignore[method-assign, arg-type]
    return cls


def restore(package: str, name: str, fields: tuple) -> tuple:
    """Rebuild a saved record, and nothing else. Saved files name this function, so it cannot move."""
    if package in PACKAGES:
        import_module(f"gpuseg.{package}")
    if (package, name) not in _records:
        raise ValueError(f"gpuseg.{package}.{name} is not a result record of this version of gpuseg")
    return _records[package, name](*fields)


torch.serialization.add_safe_globals([restore])


def to(self: Record, device: torch.device | str | int, *, non_blocking: bool = False) -> Record:
    """Return the record with all its tensors on `device`. Their dtypes stay."""
    target = torch.device(device)  # refuses a dtype, which would turn labels into floats

    def moved(value: Any) -> Any:
        if isinstance(value, Tensor):
            return value.to(target, non_blocking=non_blocking)
        if isinstance(value, tuple | list):
            return getattr(value, "_make", type(value))(map(moved, value))
        return value

    return moved(self)
