"""pydensecrf, called with the arguments of `segment.dense_crf`."""

import numpy as np
import torch
from torch.nn.functional import interpolate

# The example in pydensecrf's README
USUAL = {"spatial_sigma": 80, "color_sigma": 13, "appearance_weight": 10, "smoothness_sigma": 3, "smoothness_weight": 3}


def pydensecrf(image, probabilities, options=USUAL, steps=5):
    """Return the (K, H, W) beliefs for a (3, H, W) uint8 image and (K, h, w) probabilities, without doubt."""
    from pydensecrf.densecrf import DenseCRF2D

    height, width = image.shape[1:]
    fine = interpolate(probabilities[None], (height, width), mode="bilinear")[0]
    field = DenseCRF2D(width, height, len(fine))
    field.setUnaryEnergy(fine.clamp_(min=1e-20).log_().neg_().flatten(1).contiguous().numpy())
    field.addPairwiseGaussian(options["smoothness_sigma"], options["smoothness_weight"])
    colors = image.movedim(0, 2).contiguous().numpy()
    field.addPairwiseBilateral(options["spatial_sigma"], options["color_sigma"], colors, options["appearance_weight"])
    return torch.from_numpy(np.array(field.inference(steps))).view(-1, height, width)


def blobs(count, classes, grid, seed=0):
    """Return (count, classes, *grid) probabilities in which each class leads in a few patches."""
    noise = torch.randn(count, classes, 4, 6, generator=torch.Generator().manual_seed(seed))
    return (3 * interpolate(noise, grid, mode="bicubic")).softmax(1)
