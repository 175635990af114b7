"""Seeded keypoints whose true matches and transform are known."""

import math

import torch

from gpuseg.sift import Keypoints
from tests.samples import seeded

TRANSFORMS = {
    "similarity": [[0.6, -0.9, 420], [0.9, 0.6, -30], [0, 0, 1]],
    "affine": [[1.1, 0.5, -20], [-0.2, 0.7, 150], [0, 0, 1]],
    "homography": [[0.9, 0.3, 15], [-0.2, 1.1, 60], [6e-4, -2e-4, 1]],
}


def random_keypoints(count, seed=0, side=500, width=32):
    generator = seeded(seed)
    x, y, octaves, turns, response = torch.rand(5, count, generator=generator)
    descriptors = torch.nn.functional.normalize(torch.rand(count, width, generator=generator), dim=1)
    valid = torch.ones(count, dtype=torch.bool)
    return Keypoints(side * torch.stack([x, y], 1), 2 ** (3 * octaves), math.tau * turns, response, descriptors, valid)


def mapped(transform, xy):
    points = torch.cat([xy.double(), torch.ones(len(xy), 1)], 1) @ torch.as_tensor(transform).double().cpu().T
    return points[:, :2] / points[:, 2:]


def moved(keypoints, transform, noise=0.0, seed=0):
    """The same keypoints seen through a transform, whose derivative is taken by differences."""
    xy = mapped(transform, keypoints.xy)
    jacobian = torch.stack([mapped(transform, keypoints.xy.double() + step) - xy for step in 1e-4 * torch.eye(2)], 2)
    gradient = torch.stack([keypoints.angle.cos(), keypoints.angle.sin()], 1).double()
    gx, gy = torch.linalg.solve(jacobian.mT, gradient).unbind(1)
    return keypoints._replace(
        xy=xy.float() + noise * torch.randn(xy.shape, generator=seeded(seed)),
        scale=keypoints.scale * (1e4 * jacobian).det().abs().sqrt().float(),
        angle=gy.atan2(gx).float() % math.tau,
    )


def with_outliers(keypoints, inliers, seed=1):
    """All but the first `inliers` keep their descriptors, and so still match, but move to random poses."""
    wrong = random_keypoints(len(keypoints.valid), seed)
    poses = (torch.cat([good[:inliers], bad[inliers:]]) for good, bad in zip(keypoints[:3], wrong, strict=False))
    return Keypoints(*poses, *keypoints[3:])


def rows(record, index):
    return type(record)(*(field[index] for field in record))


def stacked(records):
    fields = zip(*records, strict=True)
    return type(records[0])(*(torch.nn.utils.rnn.pad_sequence(list(field), batch_first=True) for field in fields))


def on(record, device):
    return type(record)(*(field.to(device) for field in record))
