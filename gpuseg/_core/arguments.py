"""Any call's arguments in the few types that a PyTorch operator takes, and back."""

import ast
from typing import Any, NamedTuple

import torch
from torch import Tensor

SCHEMA = "str layout, Tensor[] tensors, SymInt[] integers, float[] reals"

# A compiled call refuses subclasses such as torchvision's `Image`, and `as_subclass` cannot be traced. A view of
# another shape is a plain tensor. It gets so many axes since Inductor can fail on 4-D views of symbolic size.
SPARE_AXES = 5


class Packed(NamedTuple):
    """Numbers stay out of the text, so that a compiled graph can leave them symbolic."""

    layout: str  # (args, kwargs) as a Python literal, in which {"tensors": 0} stands for tensors[0]
    tensors: list[Tensor]
    integers: list[int]
    reals: list[float]


def pack(args: tuple, kwargs: dict[str, Any]) -> Packed:
    """Take nested lists and tuples apart. `torch.compile` traces this, and keeps only the result.

    >>> pack((torch.ones(1), 2.5), {"size": (3, None)}).layout
    "(({'tensors': 0}, {'reals': 0}, ), {'size': ({'integers': 0}, None, ), })"
    """
    stores: dict[str, list] = {"tensors": [], "integers": [], "reals": []}
    positional = _describe(args, stores)
    named = "".join([f"{name!r}: {_describe(value, stores)}, " for name, value in kwargs.items()])
    return Packed(f"({positional}, {{{named}}})", stores["tensors"], stores["integers"], stores["reals"])


def _describe(value: Any, stores: dict[str, list]) -> str:
    if value is None or isinstance(value, bool | str):
        return repr(value)
    if isinstance(value, list | tuple):
        items = "".join([_describe(item, stores) + ", " for item in value])
        return f"[{items}]" if isinstance(value, list) else f"({items})"
    if isinstance(value, Tensor):
        kind = "tensors"
        if torch.compiler.is_dynamo_compiling() and type(value) not in (Tensor, torch.nn.Parameter):
            stores[kind].append(value[(None,) * SPARE_AXES])
            return f"{{'view': {len(stores[kind]) - 1}}}"
    elif isinstance(value, int | torch.SymInt):
        kind = "integers"
    elif isinstance(value, float | torch.SymFloat):
        kind = "reals"
    elif type(value).__module__ == "numpy":
        kind, value = "tensors", torch.as_tensor(value, device="cpu")
    else:
        raise TypeError(
            f"arguments must be tensors, numbers, strings, or lists or tuples of them, got {type(value).__name__}"
        )
    stores[kind].append(value)
    return f"{{{kind!r}: {len(stores[kind]) - 1}}}"


def unpack(packed: Packed) -> tuple[tuple, dict[str, Any]]:
    """Return the `args` and `kwargs` that were packed."""

    def restore(value: Any) -> Any:
        if isinstance(value, dict):
            ((kind, position),) = value.items()
            if kind == "view":
                return packed.tensors[position].squeeze(tuple(range(SPARE_AXES)))
            return getattr(packed, kind)[position]
        return type(value)(map(restore, value)) if isinstance(value, list | tuple) else value

    args, kwargs = ast.literal_eval(packed.layout)
    return restore(args), {name: restore(value) for name, value in kwargs.items()}
