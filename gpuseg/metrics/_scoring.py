"""Runs a score over one image, a batch or a list, against any number of annotations."""

from collections.abc import Callable, Sequence

from torch import Tensor

from gpuseg._core.batch import Batch, Tensors
from gpuseg._core.chunks import Chunk
from gpuseg._core.labels import MASKED
from gpuseg._core.roles import LABELS

Scores = Tensor | list[Tensor]
Measure = Callable[[Tensor, list[Tensor]], Tensor]  # labels and truths, each (B, *size) int64 -> (B,)


def score_against(
    measure: Measure, labels: Tensors, truths: Sequence[Tensors], mask: Tensors | None, name: str = "labels"
) -> Scores:
    """Check the arguments, and return the `measure` of each image. Errors call the first argument `name`."""
    if not truths:
        raise TypeError(f"at least one truth is needed after {name}")
    batch = Batch(labels=labels, mask=mask, name=name)
    names = ["truth"] if len(truths) == 1 else [f"truths[{index}]" for index in range(len(truths))]
    for truth_name, truth in zip(names, truths, strict=True):
        if isinstance(truth, list | tuple) and not batch.is_list:
            raise TypeError(
                f"{truth_name} must be a tensor, as {name} is, got a {type(truth).__name__}; "
                "pass several annotations as arguments of their own, with *truths"
            )
        batch.add(truth_name, truth, LABELS)

    def stage(chunk: Chunk) -> Tensor:
        return measure(masked_labels(chunk), [chunk[truth_name] for truth_name in names]).float()

    return batch.measure(stage, bytes_per_pixel=bytes_per_pixel(len(truths)))


def bytes_per_pixel(annotations: int) -> int:
    return 32 + 64 * annotations


def masked_labels(chunk: Chunk) -> Tensor:
    return chunk.labels if chunk.mask is None else chunk.labels.masked_fill(~chunk.mask, MASKED)


def mean_over_truths(scores: Tensor, scored: Tensor) -> Tensor:
    """Average (B, T) scores over the annotations that `scored` any pixel; NaN where none did."""
    return scores.masked_fill(~scored, 0).sum(1) / scored.sum(1)
