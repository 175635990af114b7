import math

import pytest
import torch

from gpuseg import sift, viz
from gpuseg.viz._lines import draw_segments
from tests.keypoint_samples import moved, random_keypoints, stacked, with_outliers
from tests.samples import scenes, seeded


def located(transform, found=True):
    return sift.Location(torch.tensor(transform, dtype=torch.float32), torch.tensor(found), None, None, None)


@pytest.mark.parametrize("width", [1, 2.5, 7])
def test_lines_equal_the_distance_to_each_segment(width):
    segments = 50 * torch.rand(20, 1, 2, 2, generator=seeded(0), dtype=torch.float64) - 10
    segments[0, 0, 1] = segments[0, 0, 0] = 9.2
    segments[1, 0, 1] = segments[1, 0, 0] + 0.3
    drawn = draw_segments(torch.zeros(20, 3, 24, 31).byte(), segments, torch.ones(20, 1).bool(), (255, 0, 0), width)
    pixels = torch.stack(torch.meshgrid(torch.arange(31), torch.arange(24), indexing="xy"), 2)
    offset, step = pixels - segments[:, :, :1], segments.diff(dim=2)
    along = ((offset * step).sum(3) / step.square().sum(3)).nan_to_num(0).clamp(0, 1)
    expected = 255 * (width / 2 + 0.5 - (offset - along[..., None] * step).norm(dim=3)).clamp(0, 1)
    assert (drawn[:, 0] - expected).abs().max() <= 0.51


def test_a_keypoint_is_a_circle_with_a_spoke():
    point = sift.keypoints_at(torch.tensor([[12, 10]]), 4, math.pi / 2)
    picture = viz.keypoints(torch.full((21, 25), 7).byte(), point, color=(9, 200, 0))
    assert picture[:, 14, 12].tolist() == [9, 200, 0]
    assert (picture[1, :, 12] > 100).nonzero()[:, 0].tolist() == [2, *range(10, 19)]
    assert (picture[1, 10] > 100).nonzero()[:, 0].tolist() == [4, 12, 20]
    assert picture[:, 0, 0].tolist() == [7, 7, 7]


def test_padding_and_what_was_not_found_are_not_drawn():
    image = scenes(1, 3, 20, 20)[0]
    hidden = random_keypoints(5, side=20)._replace(valid=torch.zeros(5).bool())
    assert viz.keypoints(image, hidden).equal(image)
    assert viz.keypoints(image, random_keypoints(0)).equal(image)
    assert viz.outline(image, located([[1, 0, 3], [0, 1, 3], [0, 0, 1]], found=False), (9, 9)).equal(image)


def test_an_outline_follows_the_border_of_a():
    picture = viz.outline(torch.zeros(12, 20), located([[2, 0, 4], [0, 2, 3], [0, 0, 1]]), (3, 5), width=1)
    expected = torch.zeros(12, 20)
    expected[2:9, 3:14], expected[3:8, 4:13] = 255, 0
    assert picture[1].tolist() == expected.tolist()


def test_an_outline_past_the_horizon_runs_off_the_picture_and_does_not_come_back():
    location = located([[1, 0, 10.5], [0, 1, 5.5], [0, -0.1, 1]])  # rows of a from 10 on are behind the camera
    picture = viz.outline(torch.zeros(60, 60), location, (30, 8), width=1)[1]
    assert picture[5:, :].any(1).sum() > 30
    assert not picture[:4].any()


def test_matches_of_a_location_are_its_inliers_up_to_the_limit():
    a = random_keypoints(20)._replace(xy=torch.stack([torch.arange(20) * 37 % 90, torch.arange(20) * 5], 1).float())
    b = with_outliers(moved(a, torch.eye(3)), 12)
    images, location = (torch.zeros(100, 100), torch.zeros(3, 120, 110)), sift.locate(a, b)
    picture = viz.matches(*images, a, b, location)
    assert picture.shape == (3, 120, 210)
    assert picture[0, :, 95].nonzero()[:, 0].tolist() == list(range(0, 60, 5))
    assert picture[0, 5].nonzero()[[0, -1], 0].tolist() == [37, 137]
    assert viz.matches(*images, a, b, location, limit=3)[0, :, 95].nonzero()[:, 0].tolist() == [15, 35, 55]


def test_lists_and_one_against_many_equal_single_calls():
    a, image = random_keypoints(30, side=40), scenes(1, 1, 40, 44)[0]
    many = [moved(a, [[1, 0, 5], [0, 1, 2], [0, 0, 1]]), random_keypoints(0), a]
    images = [scenes(1, 3, *size)[0] for size in [(50, 47), (9, 12), (40, 41)]]
    locations = sift.locate(a, many, threshold=1)
    pictures = viz.keypoints(images, many), viz.outline(images, locations, (40, 44))
    pictures += (viz.matches(image, images, a, many, locations),)
    for item, (scene, b, location) in enumerate(zip(images, many, locations, strict=True)):
        assert pictures[0][item].equal(viz.keypoints(scene, b))
        assert pictures[1][item].equal(viz.outline(scene, location, (40, 44)))
        assert pictures[2][item].equal(viz.matches(image, scene, a, b, location))
    batch = stacked(many)
    assert viz.matches(image, images[0].expand(3, -1, -1, -1), a, batch, sift.locate(a, batch, threshold=1))[0].equal(
        pictures[2][0]
    )


def test_errors():
    a, image = random_keypoints(9), torch.zeros(8, 8)
    with pytest.raises(ValueError, match="images must hold 2 image"):
        viz.keypoints(image, [a, a])
    with pytest.raises(ValueError, match="keypoints that a or b does not have"):
        viz.matches(image, image, a, random_keypoints(3), sift.match(a, a))
    with pytest.raises(TypeError, match=r"location must be sift\.Location"):
        viz.outline(image, torch.eye(3), (4, 4))
    with pytest.raises(ValueError, match=r"size must be the \(H, W\)"):
        viz.outline(image, sift.locate(a, a), (3, 4, 4))
