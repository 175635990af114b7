"""The GrabCut data set, and its error rate."""

import json

import numpy as np
import torch
from PIL import Image

from tests.support import data

FOLDER = data.FOLDER / "grabcut"
OBJECT, UNSCORED = 255, 128  # in the truth


def examples():
    """Yield the image, box, truth and scribbles of each picture in the GrabCut data set."""
    for name, box in json.loads((FOLDER / "boxes.json").read_text()).items():
        truth = torch.from_numpy(np.array(Image.open(FOLDER / "truth" / f"{name}.png").convert("L")))
        scribbles = torch.from_numpy(np.array(Image.open(FOLDER / "scribbles" / f"{name}.png")))
        yield data.read(FOLDER / "images" / f"{name}.jpg"), box, truth, scribbles


def error(mask, truth, box):
    """Return the percentage of the box's scored pixels that are wrong."""
    inside = slice(box[1], box[3]), slice(box[0], box[2])
    mask, truth = mask.cpu()[inside], truth[inside]
    return 100 * (mask != (truth == OBJECT))[truth != UNSCORED].float().mean().item()
