"""Every score of one label map, in the form that a dataset's totals are pooled from."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from gpuseg._core.memory import check_fits
from gpuseg.metrics import _partitions
from gpuseg.metrics._boundaries import precision_hits, recall_hits
from gpuseg.metrics._overlaps import overlaps
from gpuseg.metrics._scoring import bytes_per_pixel


class Weighted(NamedTuple):
    value: float
    weight: float  # in a dataset's total


def summarize(labels: Tensor, truths: list[Tensor], tolerance: float) -> dict[str, Weighted]:
    """Score one (1, *size) int64 map, under the names of the public functions.

    The weights are those of the BSDS benchmark: it pools covering and boundaries over pixels, and the rest over images.
    """
    check_fits("it", labels.numel() * bytes_per_pixel(len(truths)), labels.device, "cut it into tiles")
    cells = overlaps(labels, truths)
    if not len(cells.shared):
        raise ValueError("every pixel is masked in one map or the other")
    recall, precision = recall_hits(labels, truths, tolerance), precision_hits(labels, truths, tolerance)
    one_image = torch.ones((), device=labels.device)
    scores = {
        "covering": (_partitions.covering_of(cells), cells.shared.sum()),
        "probabilistic_rand_index": (_partitions.rand_index_of(cells), one_image),
        "variation_of_information": (_partitions.variation_of(cells), one_image),
        "achievable_accuracy": (_partitions.accuracy_of(cells), one_image),
        "undersegmentation_error": (_partitions.leakage_of(cells), one_image),
        "boundary_recall": (recall.share(), recall.total),
        "boundary_precision": (precision.share(), precision.total),
    }
    return {name: Weighted(value.item(), weight.item()) for name, (value, weight) in scores.items()}


def pooled(scores: Sequence[Weighted]) -> float:
    """Return the weighted mean of one or more scores."""
    total = sum(weight for _, weight in scores)
    # Images without a boundary have no weight, and all have the same score.
    return sum(value * weight for value, weight in scores) / total if total else scores[0].value
