import torch
from torch.nn.functional import interpolate

from gpuseg import sift
from tests.contracts.harness import Case
from tests.samples import masks, seeded

IMAGES = (interpolate(torch.rand(3, 3, 9, 11, generator=seeded(0)), (37, 46), mode="bilinear") * 255).byte()
GREY = {"images": IMAGES[:, :1] / 255}
MASKED = {"images": IMAGES, "mask": masks(3, 37, 46)}
PLACES = {"xy": torch.rand(3, 5, 2, generator=seeded(1)) * 36, "scale": torch.rand(3, 5, generator=seeded(2)) * 4 + 1}


def unpad(from_batch, alone):
    return [field[: len(own)] for field, own in zip(from_batch, alone, strict=True)]


def dog(images):
    return sift.dog_pyramid(sift.gaussian_pyramid(images))


def refined(images):
    return sift.refine(dog(images), sift.find_extrema(dog(images)))


def at_places(stage):
    return lambda images, xy, scale: stage(sift.gaussian_pyramid(images), sift.keypoints_at(xy, scale, 1.0))


def image_by_image(xy, scale):
    batch = sift.keypoints_at(xy, scale)
    if xy.ndim == 2 or not len(xy):
        return batch
    return sift.Keypoints(*map(torch.stack, zip(*map(batch.of_image, range(len(xy))), strict=True)))


LOOSE = {"tolerance": 1e-3, "unpad": unpad}
CASES = [
    Case(sift.extract, {"images": IMAGES}, takes_lists=True, **LOOSE),
    Case(sift.extract, MASKED, {"max_keypoints": 6, "normalization": "lowe"}, "masked", takes_lists=True, **LOOSE),
    Case(sift.dense, MASKED, {"step": 5, "scale": 2.5}, takes_lists=True, **LOOSE),
    Case(sift.gaussian_pyramid, MASKED | {"mask": (torch.arange(46) % 5 != 2).repeat(3, 37, 1)}),
    Case(dog, GREY, covers=sift.dog_pyramid),
    Case(lambda images: sift.find_extrema(dog(images)), GREY, covers=sift.find_extrema, **LOOSE),
    Case(refined, GREY, covers=sift.refine, **LOOSE),
    Case(sift.keypoints_at, PLACES),
    Case(image_by_image, PLACES, note="of_image", covers=sift.keypoints_at),
    Case(at_places(sift.orient), GREY | PLACES, covers=sift.orient, **LOOSE),
    Case(at_places(sift.describe), GREY | PLACES, covers=sift.describe, **LOOSE),
]
