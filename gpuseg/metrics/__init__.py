"""Scores of label maps and masks against annotations, one value per image."""

from gpuseg.metrics._boundaries import boundary_precision, boundary_recall
from gpuseg.metrics._masks import f_measure, mask_iou
from gpuseg.metrics._partitions import (
    achievable_accuracy,
    covering,
    probabilistic_rand_index,
    undersegmentation_error,
    variation_of_information,
)
from gpuseg.metrics._variation import explained_variation

__all__ = [
    "achievable_accuracy",
    "boundary_precision",
    "boundary_recall",
    "covering",
    "explained_variation",
    "f_measure",
    "mask_iou",
    "probabilistic_rand_index",
    "undersegmentation_error",
    "variation_of_information",
]
