"""Runs a score over one image, a batch or a list, against any number of annotations."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from gpuseg._core import inputs
from gpuseg._core.batch import Batch, Tensors
from gpuseg._core.chunks import Chunk, crop
from gpuseg._core.labels import MASKED

Scores = Tensor | list[Tensor]
Measure = Callable[[Tensor, list[Tensor]], Tensor]  # labels and truths, each (B, *size) int64 -> (B,)


def score_against(
    measure: Measure, labels: Tensors, truths: Sequence[Tensors], *, mask: Tensors | None = None, name: str = "labels"
) -> Scores:
    """Check the arguments, and return the `measure` of each image. Errors call the first argument `name`."""
    if not truths:
        raise TypeError(f"at least one truth is needed after {name}")
    for index, truth in enumerate(truths):
        _check_alike("truth" if len(truths) == 1 else f"truths[{index}]", truth, name, labels)

    def stage(chunk: Chunk) -> Tensor:
        return measure(masked_labels(chunk), [_rows_of(truth, chunk) for truth in truths])

    return score_chunks(Batch(labels=labels, mask=mask), stage, bytes_per_pixel=bytes_per_pixel(len(truths)))


def bytes_per_pixel(annotations: int) -> int:
    return 32 + 64 * annotations


def masked_labels(chunk: Chunk) -> Tensor:
    return chunk.labels if chunk.mask is None else chunk.labels.masked_fill(~chunk.mask, MASKED)


def score_chunks(batch: Batch, stage: Callable[[Chunk], Tensor], **memory: int) -> Scores:
    """Return the (B,) results of `stage` as float32, in the form that `batch` came in."""
    one_pixel = (1,) * batch.spatial_dims  # Batch.map passes maps around, so a score travels as the smallest
    axes = tuple(range(-len(one_pixel), 0))
    scores = batch.map(lambda chunk: stage(chunk).float().view(len(chunk.items), *one_pixel), **memory)
    return [score.squeeze(axes) for score in scores] if isinstance(scores, list) else scores.squeeze(axes)


def mean_over_truths(scores: Tensor, scored: Tensor) -> Tensor:
    """Average (B, T) scores over the annotations that `scored` any pixel; NaN where none did."""
    return scores.masked_fill(~scored, 0).sum(1) / scored.sum(1)


def _check_alike(name: str, value: object, lead_name: str, lead: object) -> None:
    """Check that `value` holds integer maps of the same form, shape and device as `lead`."""
    if isinstance(lead, list | tuple):
        if not isinstance(value, list | tuple):
            raise TypeError(f"{name} must be a list, as {lead_name} is, got {type(value).__name__}")
        if len(value) != len(lead):
            raise ValueError(f"{name} must have {len(lead)} items, as {lead_name} has, got {len(value)}")
        for item, (one, lead_item) in enumerate(zip(value, lead, strict=True)):
            _check_map(f"{name}[{item}]", one, f"{lead_name}[{item}]", lead_item)
    else:
        _check_map(name, value, lead_name, lead)


def _check_map(name: str, value: object, lead_name: str, lead: object) -> None:
    inputs.batched_labels(lead_name, lead)
    expected = inputs.check_tensor(lead_name, lead)
    if isinstance(value, list | tuple):
        raise TypeError(
            f"{name} must be a tensor, as {lead_name} is, got a {type(value).__name__}; "
            "pass several annotations as arguments of their own, with *truths"
        )
    tensor = inputs.check_integer_tensor(name, value)
    if tensor.shape != expected.shape:
        raise ValueError(
            f"{name} must have shape {tuple(expected.shape)} to match {lead_name}, got {tuple(tensor.shape)}"
        )
    inputs.check_same_device(name, tensor, lead_name, expected)


def _rows_of(truth: Tensors, chunk: Chunk) -> Tensor:
    """Return the maps of `truth` that belong to the chunk's items, as int64 and padded like its labels."""
    if isinstance(truth, Tensor):
        return chunk.take(inputs.batched_labels("truth", truth)[0]).long()
    padded = torch.full_like(chunk.labels, MASKED)
    for row, item in enumerate(chunk.items):
        one = inputs.batched_labels("truth", truth[item])[0]
        crop(padded[row : row + 1], one.shape[1:]).copy_(one)
    return padded
