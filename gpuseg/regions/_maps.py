"""Label maps with the values at their pixels, for stages whose results have a row per region or per border."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from gpuseg._core import inputs
from gpuseg._core.batch import Tensors
from gpuseg._core.chunks import Chunk, check_size, crop, items_per_chunk, join_padded, pad_into_chunk
from gpuseg._core.memory import check_fits, chunk_groups
from gpuseg._core.parameters import check_integer
from gpuseg._core.sizes import MAX_PIXELS

Tables = Sequence[Tensor]  # each (B, length, ...), or (B,) for a number per item


class Maps:
    """The checked `labels` of a public function, and the `values` at their pixels, which the caller calls `name`.

    Unlike `Batch`, it runs its chunks in turn and keeps the autograd graph.
    """

    def __init__(
        self, labels: Tensors, values: Tensors | None = None, name: str = "values", *, integers: bool = False
    ) -> None:
        self.is_list = isinstance(labels, list | tuple)
        all_labels = list(labels) if self.is_list else [labels]
        all_values = [None] * len(all_labels) if values is None else self.per_stack(name, values, len(all_labels))
        self.stacks: list[Chunk] = []  # one for a tensor, and one for each item of a list
        self.single: list[bool] = []  # the caller gave no batch axis
        for item, (one_labels, one_values) in enumerate(zip(all_labels, all_values, strict=True)):
            suffix = f"[{item}]" if self.is_list else ""
            maps, single = inputs.batched_labels("labels" + suffix, one_labels)
            if self.is_list:
                _check_list_item(item, maps, self.stacks[0].labels if item else maps)
            if values is not None:
                one_values = check_values(name + suffix, one_values, maps, single, integers)
            self.stacks.append(Chunk(one_values, None, maps, None, [item] if self.is_list else range(len(maps))))
            self.single.append(single)

    def per_stack(self, name: str, value: Any, count: int) -> list:
        """Return an argument that goes with the labels as a list, with one entry for each stack."""
        return inputs.check_list(name, value, "labels", count) if self.is_list else [value]

    def chunks(self, bytes_per_pixel: int, bytes_per_value: int = 0, kinds: Sequence | None = None) -> Iterator[Chunk]:
        """Yield the items in chunks. Those of a list share one only if their `kinds` are equal."""
        groups: dict[tuple, dict[int, tuple[int, ...]]] = {}
        for item, stack in enumerate(self.stacks):
            values, device = stack._images, stack.labels.device
            pixel_bytes = bytes_per_pixel + (0 if values is None else bytes_per_value * values.shape[1])
            check_size("labels", stack.size, pixel_bytes, device)
            form = None if values is None else (values.shape[1], values.dtype)
            groups.setdefault((pixel_bytes, form, kinds and kinds[item]), {})[item] = stack.size
        for (pixel_bytes, *_), sizes in groups.items():
            if self.is_list:
                for items in chunk_groups(device, pixel_bytes, sizes, most=MAX_PIXELS):
                    yield pad_into_chunk([next(_split(self.stacks[item], 1)) for item in items])
            else:
                stack = self.stacks[0]
                yield from _split(stack, items_per_chunk(device, pixel_bytes, len(stack.labels), stack.size))

    def tables(
        self,
        stage: Callable[[Chunk], tuple[Tables, Tensor]],
        record: Callable[..., Any] = lambda table: table,
        *,
        bytes_per_pixel: int,
        bytes_per_value: int = 0,
    ) -> Any:
        """Run `stage`, which returns a chunk's zero-padded tables and their (B,) lengths, on every chunk.

        Returns `record(*tables)` in the form that came in: padded for a batch, and trimmed for a list's items.
        """
        chunks = self.chunks(bytes_per_pixel, bytes_per_value)
        if not self.is_list:
            tables = map(join_padded, zip(*(stage(chunk)[0] for chunk in chunks), strict=True))
            return record(*(table[0] if self.single[0] else table for table in tables))
        results = {}
        for chunk in chunks:
            padded, lengths = stage(chunk)
            for item, length, *own in zip(chunk.items, lengths.tolist(), *padded, strict=True):
                trimmed = ((table[:length] if table.ndim else table).clone() for table in own)
                results[item] = record(*(table if self.single[item] else table[None] for table in trimmed))
        return [results[item] for item in range(len(results))]

    def pixels(self, parts: Sequence[tuple[Sequence[int], Tensor]], *, resized: bool = False) -> Tensor | list[Tensor]:
        """Return each chunk's items and (B, ..., *size) result in the form that came in, cropped unless `resized`."""
        if not self.is_list:
            result = join_padded([part for _, part in parts])
            return result[0] if self.single[0] else result
        results = {}
        for items, part in parts:
            for item, padded in zip(items, part, strict=True):
                own = padded if resized else crop(padded, self.stacks[item].size)
                result = own.clone(memory_format=torch.contiguous_format)
                results[item] = result if self.single[item] else result[None]
        return [results[item] for item in range(len(results))]


def check_num_regions(num_regions: object) -> int | None:
    return None if num_regions is None else check_integer("num_regions", num_regions, minimum=0, maximum=MAX_PIXELS)


def check_table_fits(shape: Sequence[int], device: torch.device) -> None:
    remedy = "ask for fewer rows or columns, or close the labels' gaps with regions.relabel"
    check_fits(f"a table of shape {tuple(shape)}", 16 * math.prod(shape), device, remedy)


def _check_list_item(item: int, maps: Tensor, first: Tensor) -> None:
    if len(maps) != 1:
        raise ValueError(
            f"labels[{item}] must be one map, got a batch of {len(maps)}; pass a batch as a tensor, outside any list"
        )
    if (maps.ndim, maps.device) != (first.ndim, first.device):
        raise ValueError(
            f"labels[{item}] is {maps.ndim - 1}-D on {maps.device} and labels[0] is {first.ndim - 1}-D on "
            f"{first.device}; pass them in separate calls"
        )


def check_values(name: str, value: object, maps: Tensor, single: bool, integers: bool) -> Tensor:
    """Return values as (B, C, *size). Their channel axis may be left out."""
    values = inputs.check_integer_tensor(name, value) if integers else inputs.check_tensor(name, value)
    if not integers:
        inputs.check_real(name, values)
    inputs.check_same_device(name, values, "labels", maps)
    batched = values[None] if single else values
    batched = batched[:, None] if batched.ndim == maps.ndim else batched
    if batched.shape[:1] + batched.shape[2:] != maps.shape or not batched.shape[1]:
        expected = ", ".join(map(str, [*([] if single else [len(maps)]), "C", *maps.shape[1:]]))
        raise ValueError(
            f"{name} must have shape ({expected}) to match labels, got {tuple(values.shape)}; put the channels "
            "first with movedim, or bring the labels to its size with regions.resize"
        )
    return batched


def _split(stack: Chunk, step: int) -> Iterator[Chunk]:
    """Cut a stack into chunks of int64 labels. The gradient of `split` is one tensor, not one for each slice."""
    labels = stack.labels.split(step)
    values = [None] * len(labels) if stack._images is None else stack.images.split(step)
    for number, (own_values, own_labels) in enumerate(zip(values, labels, strict=True)):
        yield Chunk(own_values, None, own_labels.long(), None, stack.items[number * step : (number + 1) * step])
