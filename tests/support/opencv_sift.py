"""OpenCV's SIFT as an oracle, and the Oxford scenes."""

import math
from functools import cache

import numpy as np
import torch
from PIL import Image

from gpuseg import sift
from tests.support import data

OXFORD = data.FOLDER / "oxford"
SCENES = ("graf", "boat", "leuven")


@cache
def oxford(scene, number):
    return torch.from_numpy(np.array(Image.open(OXFORD / scene / f"img{number}.png").convert("L")))


def opencv(image, **parameters):
    """Return OpenCV's keypoints of an (H, W) uint8 image, in our conventions."""
    import cv2

    found, descriptors = cv2.SIFT_create(enable_precise_upscale=True, **parameters).detectAndCompute(
        image.numpy(), None
    )
    table = torch.tensor([[*point.pt, point.size / 2, math.radians(point.angle), point.response] for point in found])
    descriptors = torch.nn.functional.normalize(torch.from_numpy(descriptors))
    return sift.Keypoints(table[:, :2], *table[:, 2:].T, descriptors, torch.ones(len(table), dtype=torch.bool))


def on_cpu(keypoints):
    return sift.Keypoints(*(field.cpu() for field in keypoints))


def twins(a, b, pixels=0.5, scale=0.05, degrees=5):
    """Return the indices of the pairs of keypoints that agree in position, scale and angle."""
    i, j = (torch.cdist(a.xy.double(), b.xy.double()) <= pixels).nonzero(as_tuple=True)
    turn = (a.angle[i] - b.angle[j] + math.pi) % math.tau - math.pi
    agree = ((a.scale[i] / b.scale[j]).log().abs() <= scale) & (turn.abs() <= math.radians(degrees))
    return i[agree], j[agree]


def shares_with_a_twin(a, b, **tolerances):
    i, j = twins(a, b, **tolerances)
    return len(i.unique()) / len(a.xy), len(j.unique()) / len(b.xy)


def correct_matches(a, b, homography):
    """Return how many of the matches at ratio 0.8 land within 3 pixels, and how many there are."""
    distances, nearest = torch.cdist(a.descriptors, b.descriptors).topk(2, largest=False)
    passes = distances[:, 0] < 0.8 * distances[:, 1]
    mapped = torch.nn.functional.pad(a.xy[passes].double(), (0, 1), value=1) @ homography.T
    errors = (mapped[:, :2] / mapped[:, 2:] - b.xy[nearest[passes, 0]]).norm(dim=1)
    return torch.tensor([(errors <= 3).sum(), len(errors)])


def oxford_matches(extract, scenes=SCENES, numbers=(2, 3, 4)):
    """Return the correct matches from each scene's first image to the others, and their precision."""
    totals = 0
    for scene in scenes:
        first = extract(oxford(scene, 1))
        for number in numbers:
            homography = torch.from_numpy(np.loadtxt(OXFORD / scene / f"H1to{number}p"))
            totals = totals + correct_matches(first, extract(oxford(scene, number)), homography)
    return int(totals[0]), float(totals[0] / totals[1])


def agree(actual, expected):
    """Say whether 99% of each image's keypoints are the same, with the same descriptors."""
    for item in range(len(expected.xy)):
        a, b = (sift.Keypoints(*(field[item, one.valid[item]] for field in one)) for one in (actual, expected))
        i, j = twins(a, b, pixels=0.01, scale=0.001, degrees=0.1)
        close = (a.descriptors[i] - b.descriptors[j]).norm(dim=1) < 0.02
        if close.sum() < 0.99 * max(len(a.xy), len(b.xy)):
            return False
    return True
