"""Runs a score over one image, a batch or a list, against any number of annotations."""

from collections.abc import Callable, Sequence

from torch import Tensor

from gpuseg._core import inputs
from gpuseg._core.batch import Batch, Tensors
from gpuseg._core.chunks import Chunk, pad_together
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
        truth_name = "truth" if len(truths) == 1 else f"truths[{index}]"
        for suffix, one, lead in inputs.paired(truth_name, truth, name, labels):
            _check_truth(truth_name + suffix, one, name + suffix, lead)

    def stage(chunk: Chunk) -> Tensor:
        return measure(masked_labels(chunk), [_rows_of(truth, chunk) for truth in truths]).float()

    return Batch(labels=labels, mask=mask).measure(stage, bytes_per_pixel=bytes_per_pixel(len(truths)))


def bytes_per_pixel(annotations: int) -> int:
    return 32 + 64 * annotations


def masked_labels(chunk: Chunk) -> Tensor:
    return chunk.labels if chunk.mask is None else chunk.labels.masked_fill(~chunk.mask, MASKED)


def mean_over_truths(scores: Tensor, scored: Tensor) -> Tensor:
    """Average (B, T) scores over the annotations that `scored` any pixel; NaN where none did."""
    return scores.masked_fill(~scored, 0).sum(1) / scored.sum(1)


def _check_truth(name: str, value: object, lead_name: str, lead: Tensor) -> None:
    inputs.batched_labels(lead_name, lead)
    if isinstance(value, list | tuple):
        raise TypeError(
            f"{name} must be a tensor, as {lead_name} is, got a {type(value).__name__}; "
            "pass several annotations as arguments of their own, with *truths"
        )
    inputs.check_aligned(name, inputs.check_integer_tensor(name, value), lead.shape, lead_name, lead)


def _rows_of(truth: Tensors, chunk: Chunk) -> Tensor:
    """Return the maps of `truth` that belong to the chunk's items, as int64 and padded like its labels."""
    if isinstance(truth, Tensor):
        return chunk.take(inputs.batched_labels("truth", truth)[0]).long()
    singles = [inputs.batched_labels("truth", truth[item])[0].long() for item in chunk.items]
    return pad_together(singles, chunk.size, MASKED)
