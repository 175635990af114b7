"""The record that SIFT's stages pass on."""

from typing import NamedTuple

from torch import Tensor

from gpuseg._core.parameters import check_integer
from gpuseg._core.records import public_record


@public_record
class Keypoints(NamedTuple):
    """K keypoints of an image, or of each of a batch with a leading axis. Valid rows come first; padding is zero."""

    xy: Tensor  # (K, 2) float32, with pixel centres on integers
    scale: Tensor  # (K,) σ in input pixels
    angle: Tensor  # (K,) radians in [0, 2π), from +x toward +y
    response: Tensor  # (K,) the magnitude of the difference of Gaussians, with 1 as white
    descriptors: Tensor  # (K, 128) float32 of unit length; (K, 0) before they are computed
    valid: Tensor  # (K,) bool

    def of_image(self, index: int) -> "Keypoints":
        """Return the valid keypoints of one image of a batch, as new tensors without the batch axis or padding.

        >>> import torch
        >>> from gpuseg import sift
        >>> sift.keypoints_at(torch.tensor([[[4, 7]], [[9, 2]]]), scale=2).of_image(1).xy
        tensor([[9., 2.]])
        """
        if self.valid.ndim != 2:
            raise ValueError(f"of_image needs a batch, whose valid is (B, K), got {tuple(self.valid.shape)}")
        index = check_integer("index", index, minimum=-len(self.valid), maximum=len(self.valid) - 1)
        rows = self.valid[index].nonzero()[:, 0]
        return Keypoints(*(field[index, rows] for field in self))
