"""Empty tensors like the results of the region functions that have a shape of their own; see `_core.shapes`."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from gpuseg._core.inputs import check_list, check_tensor
from gpuseg._core.roles import Stack
from gpuseg._core.shapes import each, label_axes, length
from gpuseg.regions._tables import check_feature_map

Axes = tuple[int, ...]


def pooled_tables(values: Any, labels: Any, num_regions: Any, **_: Any) -> list[Tensor]:
    tables = []
    for one, maps, batch, size in _beside_labels("values", values, labels):
        channels = check_feature_map("values", one, Stack("labels", maps, size, not batch, {})).shape[1]
        tables.append(one.new_empty(*batch, length(num_regions), channels, dtype=_float_type(one)))
    return tables


def painted_maps(values: Any, labels: Any, **_: Any) -> list[Tensor]:
    return [
        table.new_empty(*batch, *table.shape[len(batch) + 1 :], *size)
        for table, _maps, batch, size in _beside_labels("values", values, labels)
    ]


def snapped_maps(prediction: Any, labels: Any) -> list[Tensor]:
    def dtype(one: Tensor) -> torch.dtype:
        return _float_type(one) if one.is_floating_point() else torch.bool if one.dtype == torch.bool else torch.int64

    return [
        one.new_empty(*batch, *one.shape[len(batch) : -len(size)], *size, dtype=dtype(one))
        for one, _maps, batch, size in _beside_labels("prediction", prediction, labels)
    ]


def resized_maps(labels: Any, size: Any) -> list[Tensor]:
    return [
        one.new_empty(*batch, *(length(new) for _, new in each("size", size)), dtype=torch.int64)
        for one, batch, _ in label_axes(labels)
    ]


def _beside_labels(name: str, value: Any, labels: Any) -> Iterator[tuple[Tensor, Tensor, Axes, Axes]]:
    """Yield each tensor of an argument, followed by what `label_axes` gives for its labels."""
    axes = list(label_axes(labels))
    given = check_list(name, value, "labels", len(axes)) if isinstance(labels, list | tuple) else [value]
    for one, of_labels in zip(given, axes, strict=True):
        yield check_tensor(name, one), *of_labels


def _float_type(values: Tensor) -> torch.dtype:
    return torch.float64 if values.dtype == torch.float64 else torch.float32
