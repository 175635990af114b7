"""The labelling function behind `--method watershed`."""

import pytest
import torch

from gpuseg import metrics
from gpuseg._core.chunks import Padded, pad_together
from gpuseg.segment.internal import gradient_watershed
from tests.samples import masks, scenes, seeded
from tests.support import data as datasets


@pytest.mark.parametrize("size", [(40, 48), (20, 24, 24)])
@pytest.mark.parametrize("channels", [1, 3, 5])
def test_a_noisy_step_gives_two_basins(size, channels, device):
    halves = (torch.arange(size[-1]) >= size[-1] // 2).expand(1, *size)
    images = halves[:, None] * 0.5 + torch.rand(1, channels, *size, generator=seeded(0)) * 0.1
    labels = gradient_watershed(images.to(device)).cpu()
    assert labels.max() == 1
    assert (labels != halves).sum(-1).max() <= 1  # the ridge is two pixels wide


def test_contrast_does_not_matter(device):
    image = scenes(1, 1, 40, 50).to(device) / 256
    assert gradient_watershed(image, 1).max() > 3
    assert gradient_watershed(image / 16, 1).equal(gradient_watershed(image, 1))


def test_flat_and_empty_batches(device):
    assert not gradient_watershed(torch.zeros(2, 3, 9, 8, device=device)).any()
    assert gradient_watershed(torch.zeros(0, 3, 9, 8, device=device)).shape == (0, 9, 8)


@pytest.mark.parametrize("sizes", [[(30, 41), (36, 28), (1, 1)], [(5, 12, 14), (7, 10, 9)]])
def test_padded_and_masked_items_give_what_they_give_alone(sizes, device):
    canvas = tuple(max(lengths) + 2 for lengths in zip(*sizes, strict=True))
    images, kept = [scenes(1, 3, *size).to(device) for size in sizes], [masks(1, *size).to(device) for size in sizes]
    alone = [gradient_watershed(image, 1, 0.3, mask=mask) for image, mask in zip(images, kept, strict=True)]
    padded, mask = Padded(pad_together(images, canvas, 0), sizes), pad_together(kept, canvas, False)
    assert gradient_watershed(padded, 1, 0.3, mask=mask).equal(pad_together(alone, canvas, -1))
    assert alone[0].max() > 1


def test_defaults_give_regions_that_people_would_draw(data, device):
    images, truths = datasets.originals()[1:12:2], datasets.annotations()[1:12:2]
    labels = [one.cpu() for one in gradient_watershed([image.to(device) for image in images])]
    assert all(10 < one.max() < 400 for one in labels)
    assert sum(metrics.covering(one, *truth) for one, truth in zip(labels, truths, strict=True)) / len(labels) > 0.4


@pytest.mark.parametrize("option", ["sigma", "min_depth"])
def test_a_negative_option_is_refused(option):
    with pytest.raises(ValueError, match=option):
        gradient_watershed(torch.zeros(6, 7), **{option: -1})
