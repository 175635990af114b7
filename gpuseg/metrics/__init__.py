"""Scores of label maps and masks against annotations, one value per image."""

from gpuseg.metrics._partitions import (
    achievable_accuracy,
    covering,
    probabilistic_rand_index,
    undersegmentation_error,
    variation_of_information,
)

__all__ = [
    "achievable_accuracy",
    "covering",
    "probabilistic_rand_index",
    "undersegmentation_error",
    "variation_of_information",
]
