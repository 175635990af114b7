"""The Oxford scenes with their true homographies."""

from functools import cache

import numpy as np
import torch

from tests.support import data

OXFORD = data.FOLDER / "oxford"


@cache
def oxford():
    """Return each scene's four (H, W) images, and the homographies from the first to the others."""
    return {
        folder.name: (
            [data.read(folder / f"img{number}.png")[0] for number in (1, 2, 3, 4)],
            [torch.from_numpy(np.loadtxt(folder / f"H1to{number}p")) for number in (2, 3, 4)],
        )
        for folder in sorted(OXFORD.glob("*/"))
    }


def corner_error(transform, truth, image):
    """Return the mean distance between where two transforms put an image's corners; infinity if one is zero."""
    height, width = image.shape[-2:]
    corners = torch.tensor([[0, 0, 1], [width - 1, 0, 1], [width - 1, height - 1, 1], [0, height - 1, 1]]).double()
    ours, true = (corners @ torch.as_tensor(matrix).double().cpu().T for matrix in (transform, truth))
    return float((ours[:, :2] / ours[:, 2:] - true[:, :2] / true[:, 2:]).norm(dim=1).mean().nan_to_num(torch.inf))
