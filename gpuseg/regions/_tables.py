"""The arguments of functions whose results have a row for each region or border."""

import math
import operator
from collections.abc import Sequence

import torch
from torch import Tensor

from gpuseg._core import inputs
from gpuseg._core.batch import Batch, Tensors
from gpuseg._core.memory import check_fits
from gpuseg._core.parameters import check_integer
from gpuseg._core.roles import Role, Stack, channels_and_dtype
from gpuseg._core.sizes import MAX_PIXELS


def label_batch(labels: Tensors, images: Tensors | None = None, *, pads: bool = True) -> Batch:
    """Return label maps, with any images, as a batch that keeps the autograd graph."""
    batch = Batch(labels=labels, in_turn=True, pads=pads)
    return batch if images is None else batch.add("images", images, VALUES)


def check_values(name: str, value: object, stack: Stack) -> Tensor:
    """Return values at the labels' pixels as (B, C, *size). Their channel axis may be left out."""
    values, maps = inputs.check_tensor(name, value), stack.lead
    inputs.check_real(name, values)
    inputs.check_same_device(name, values, "labels", maps)
    batched = values[None] if stack.single else values
    batched = batched[:, None] if batched.ndim == maps.ndim else batched
    if batched.shape[:1] + batched.shape[2:] != maps.shape or not batched.shape[1]:
        expected = ", ".join(map(str, [*([] if stack.single else [len(maps)]), "C", *stack.size]))
        raise ValueError(
            f"{name} must have shape ({expected}) to match labels, got {tuple(values.shape)}; put the channels "
            "first with movedim, or bring the labels to its size with regions.resize"
        )
    return batched


def check_feature_map(name: str, value: object, stack: Stack) -> Tensor:
    """Return values as (B, C, *grid), at the labels' pixels or on a coarser grid.

    A coarser map needs its axis C, or a transformer's (N, C) tokens would pass for a grid.
    """
    values, maps, size = inputs.check_tensor(name, value), stack.lead, stack.size
    batched = values[None] if stack.single else values
    if batched.shape == maps.shape or batched.shape[2:] == size:
        return check_values(name, values, stack)
    inputs.check_real(name, values)
    inputs.check_same_device(name, values, "labels", maps)
    is_laid_out = batched.ndim == maps.ndim + 1 and len(batched) == len(maps) and 0 not in batched.shape[1:]
    if not is_laid_out or batched.shape[1:-1] == size or any(map(operator.gt, batched.shape[2:], size)):
        expected = ", ".join(map(str, [*([] if stack.single else [len(maps)]), "C", *size]))
        raise ValueError(
            f"{name} must have shape ({expected}) to match labels, or a coarser grid after its axis C, got "
            f"{tuple(values.shape)}; put the channels first with movedim, arrange a transformer's patch tokens with "
            ".mT.unflatten(-1, grid), or enlarge the labels with regions.resize"
        )
    return batched


VALUES = Role(check_values, channels_and_dtype, key="images")
FEATURE_MAP = Role(check_feature_map, lambda values: (values.shape[1:], values.dtype))
INTEGER_VALUES = VALUES._replace(
    check=lambda name, value, stack: check_values(name, inputs.check_integer_tensor(name, value), stack)
)


def check_num_regions(num_regions: object) -> int | None:
    return None if num_regions is None else check_integer("num_regions", num_regions, minimum=0, maximum=MAX_PIXELS)


def check_table_fits(shape: Sequence[int], device: torch.device) -> None:
    remedy = "ask for fewer rows or columns, or close the labels' gaps with regions.relabel"
    check_fits(f"a table of shape {tuple(shape)}", 16 * math.prod(shape), device, remedy)
