import numpy as np
import pytest
import torch
from scipy import ndimage
from skimage.segmentation import find_boundaries

from gpuseg import options, viz

WITH_IMAGES = [viz.overlay_boundaries, viz.mean_colors]
ALL = [*WITH_IMAGES, lambda images, labels: viz.random_colors(labels)]


def scene(*size, channels=3, seed=0):
    generator = torch.Generator().manual_seed(seed)
    image = torch.randint(256, (channels, *size), generator=generator, dtype=torch.uint8)
    return image, torch.randint(30, size, generator=generator).sub(25).clamp(min=0)


def test_overlay_changes_the_boundaries_and_nothing_else(device):
    image, labels = scene(12, 15)
    expected = image.clone()
    expected[:, find_boundaries(labels.numpy())] = torch.tensor([[1], [2], [3]], dtype=torch.uint8)
    assert viz.overlay_boundaries(image.to(device), labels.to(device), color=(1, 2, 3)).cpu().equal(expected)


def test_thin_overlay():
    picture = viz.overlay_boundaries(torch.zeros(1, 4), torch.tensor([[0, 0, 1, 1]]), thin=True)
    assert picture[:, 0].tolist() == [[0, 255, 0, 0], [0, 255, 0, 0], [0, 0, 0, 0]]


def test_mean_colors_equal_scipy(device):
    image, labels = scene(20, 30)
    means = np.array([ndimage.mean(plane.numpy(), labels.numpy(), range(5)) for plane in image])
    ours = viz.mean_colors(image.to(device), labels.to(device))
    assert ours.tolist() == np.floor(means + 0.5)[:, labels].tolist()


@pytest.mark.parametrize("draw", WITH_IMAGES)
def test_every_dtype_gives_the_same_picture(draw):
    image, labels = scene(9, 11)
    for other in ((image.int() * 257).to(torch.uint16), image / 255, image.double() / 255):
        assert draw(other, labels).equal(draw(image, labels))


@pytest.mark.parametrize("draw", WITH_IMAGES)
def test_any_channel_count(draw):
    image, labels = scene(9, 11, channels=7)
    assert draw(image, labels).equal(draw(image[:3], labels))
    assert draw(image[0], labels).equal(draw(image[[0, 0, 0]], labels))
    assert draw(image[:2], labels).equal(draw(torch.cat([image[:2], 0 * image[:1]]), labels))


@pytest.mark.parametrize("draw", WITH_IMAGES)
def test_floats_past_white_saturate_and_do_not_wrap(draw):
    images, labels = torch.tensor([-3.0, 1.5]).view(2, 1, 1, 1), torch.zeros(2, 1, 1).long()
    assert draw(images, labels, value_range=(0, 1))[:, 0, 0, 0].tolist() == [0, 255]


@pytest.mark.parametrize("draw", ALL)
def test_masked_pixels_are_black_and_may_hold_nan(draw):
    image, labels = scene(9, 11)
    image, labels[2:5] = image / 255, -1
    picture = draw(image.masked_fill(labels == -1, torch.nan), labels)
    assert picture.equal(draw(image, labels))
    assert not picture[:, 2:5].any()


@pytest.mark.parametrize("draw", WITH_IMAGES)
def test_labels_may_be_numbered_in_any_way(draw):
    image, labels = scene(9, 11)
    assert draw(image, torch.tensor([2**62, -5, 7, 2**62 + 1, 0])[labels]).equal(draw(image, labels))


@pytest.mark.parametrize("draw", ALL)
def test_a_picture_does_not_depend_on_its_batch(draw):
    scenes = [scene(*size, seed=seed) for seed, size in enumerate([(6, 9), (6, 9), (11, 5), (1, 1)])]
    images, labels = map(list, zip(*scenes, strict=True))
    alone = [draw(*one).tolist() for one in scenes]
    assert [picture.tolist() for picture in draw(images, labels)] == alone
    assert draw(torch.stack(images[:2]), torch.stack(labels[:2])).tolist() == alone[:2]
    with options(chunk_bytes=1):
        assert draw(torch.stack(images[:2]), torch.stack(labels[:2])).tolist() == alone[:2]


@pytest.mark.parametrize("draw", ALL)
@pytest.mark.parametrize("count", [0, 2])
def test_volumes_and_empty_batches(draw, count):
    image, labels = scene(5, 6, 7, channels=1)
    picture = draw(image.expand(count, -1, -1, -1, -1), labels.expand(count, -1, -1, -1))
    assert (picture.shape, picture.dtype) == ((count, 3, 5, 6, 7), torch.uint8)


def test_random_colors_tell_regions_apart():
    labels = torch.cat([torch.arange(300), torch.arange(1, 100) << 32, -torch.arange(2, 100)])[None]
    colors = viz.random_colors(labels)[:, 0].T
    assert len(colors.unique(dim=0)) == labels.numel()
    assert colors.min() >= 48
    assert colors[:300].float().diff(dim=0).norm(dim=1).median() > 100


def test_random_colors_follow_the_seed_and_leave_the_generator_alone():
    labels, state = torch.arange(20)[None], torch.get_rng_state()
    assert viz.random_colors(labels, seed=1).equal(viz.random_colors(labels, seed=1))
    assert (viz.random_colors(labels, seed=1) != viz.random_colors(labels)).any(0).all()
    assert torch.get_rng_state().equal(state)


@pytest.mark.parametrize("color", ["red", (1, 2), (0, 0, 256), (1.0, 1.0, 0.0)])
def test_bad_color(color):
    with pytest.raises((ValueError, TypeError), match="color"):
        viz.overlay_boundaries(*scene(5, 5), color=color)
