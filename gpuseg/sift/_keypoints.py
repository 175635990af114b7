"""The record that SIFT's stages pass on."""

from typing import NamedTuple

from torch import Tensor


class Keypoints(NamedTuple):
    """K keypoints of an image, or of each of a batch with a leading axis. Valid rows come first; padding is zero."""

    xy: Tensor  # (K, 2) float32, with pixel centres on integers
    scale: Tensor  # (K,) σ in input pixels
    angle: Tensor  # (K,) radians in [0, 2π), from +x toward +y
    response: Tensor  # (K,) the magnitude of the difference of Gaussians, with 1 as white
    descriptors: Tensor  # (K, 128) float32 of unit length; (K, 0) before they are computed
    valid: Tensor  # (K,) bool
