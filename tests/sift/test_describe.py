"""Orientations and descriptors, at given keypoints and on a grid."""

import math

import pytest
import torch

import gpuseg
from gpuseg import sift
from gpuseg.ops.sift.polar import polar_
from tests.samples import scenes, seeded

Y, X = torch.meshgrid(torch.arange(65.0) - 32, torch.arange(65.0) - 32, indexing="ij")
CENTRE = torch.tensor([[32, 32]])


def ramp(degrees):
    return sift.gaussian_pyramid(0.5 + (X * math.cos(math.radians(degrees)) + Y * math.sin(math.radians(degrees))) / 99)


def test_polar_form_equals_atan2(device):
    x, y = torch.randn(2, 5000, generator=seeded(0)).round(decimals=1).to(device)  # some lie on the axes
    length, turns = polar_(x.clone(), y.clone())
    torch.testing.assert_close(length, x.hypot(y))
    assert (turns * math.tau - y.atan2(x))[length > 0].abs().max() < 2e-5
    assert turns.isfinite().all()


@pytest.mark.parametrize("degrees", [0, 30, 90, 180, 250, 350])
def test_the_angle_points_up_a_ramp(degrees):
    found = sift.orient(ramp(degrees), sift.keypoints_at(CENTRE, 2))
    assert found.angle.tolist() == [pytest.approx(math.radians(degrees), abs=1e-3)]


@pytest.mark.parametrize(("left_slope", "angles"), [(0.75, [0]), (0.9, [0, math.pi]), (1.1, [math.pi, 0])])
def test_each_high_peak_gives_a_keypoint(left_slope, angles):
    valley = torch.where(X > 0, X, -left_slope * X) / 40
    found = sift.orient(sift.gaussian_pyramid(valley), sift.keypoints_at(CENTRE, 2))
    assert found.angle.tolist() == pytest.approx(angles, abs=1e-3)


def test_no_gradient_gives_no_angle_and_a_zero_descriptor():
    flat, keypoints = sift.gaussian_pyramid(torch.full((65, 65), 0.3)), sift.keypoints_at(CENTRE, 2)
    assert len(sift.orient(flat, keypoints).xy) == 0
    assert sift.describe(flat, keypoints).descriptors.equal(torch.zeros(1, 128))


@pytest.mark.parametrize(("turn", "shares"), [(0, {0: 1}), (-90, {2: 1}), (180, {4: 1}), (22.5, {7: 0.5, 0: 0.5})])
def test_a_ramp_fills_the_directions_next_to_its_own(turn, shares):
    keypoints = sift.keypoints_at(CENTRE, 2, math.radians(40))
    cells = sift.describe(ramp(40 + turn), keypoints, normalization="lowe").descriptors.view(16, 8)
    expected = torch.tensor([shares.get(direction, 0.0) for direction in range(8)]).expand(16, 8)
    torch.testing.assert_close(cells / cells.sum(1, keepdim=True), expected, atol=1e-3, rtol=0, check_dtype=False)


def test_cells_are_weighted_by_a_gaussian_and_clipped():
    cells = sift.describe(ramp(22.5), sift.keypoints_at(CENTRE, 2), normalization="lowe").descriptors[0, ::8].view(4, 4)
    variance = 2**2 + 1 / 6  # in cells: the window's, and that of the bilinear share
    along = torch.exp(-(torch.tensor([-1.5, -0.5, 0.5, 1.5]) ** 2) / (2 * variance))
    expected = along[:, None] * along
    expected = (expected / expected.norm() / math.sqrt(2)).clamp(max=0.2)
    torch.testing.assert_close(cells, expected / expected.norm() / math.sqrt(2), atol=1e-3, rtol=0)


def test_root_is_the_root_of_lowe_and_neither_depends_on_brightness(device):
    image = scenes(1, 1, 60, 70)[0].to(device) / 255
    root, lowe = (sift.dense(image, normalization=name).descriptors for name in ("root", "lowe"))
    torch.testing.assert_close(root, (lowe / lowe.sum(1, keepdim=True)).sqrt())
    torch.testing.assert_close(torch.cat([root, lowe]).norm(dim=1), root.new_ones(2 * len(root)))
    torch.testing.assert_close(sift.dense(image / 2 + 0.2, normalization="lowe").descriptors, lowe, atol=1e-3, rtol=0)


@pytest.mark.parametrize("stage", [sift.orient, sift.describe])
def test_a_keypoint_does_not_depend_on_the_others(stage, device):
    pyramid = sift.gaussian_pyramid(scenes(1, 1, 60, 70)[0].to(device))
    xy = torch.rand(12, 2, generator=seeded(0)).to(device) * 59
    scale = torch.logspace(-0.5, 1.5, 12, device=device)  # finer and coarser than the pyramid, too
    alone = [stage(pyramid, sift.keypoints_at(xy[i : i + 1], scale[i])) for i in range(12)]
    for chunk_bytes in (1, 2**30):
        with gpuseg.options(chunk_bytes=chunk_bytes):
            together = stage(pyramid, sift.keypoints_at(xy, scale))
        torch.testing.assert_close(tuple(together), tuple(map(torch.cat, zip(*alone, strict=True))))


def test_keypoints_outside_the_image_have_zero_descriptors():
    far = sift.keypoints_at(torch.tensor([[-100, 5], [5, 200], [3e38, -3e38]]), 2)
    assert sift.describe(ramp(10), far).descriptors.equal(torch.zeros(3, 128))
    assert len(sift.orient(ramp(10), far).xy) == 0


def test_the_grid_is_described_as_its_points_are():
    image = scenes(1, 3, 40, 50)[0]
    grid = sift.dense(image, step=20, scale=3)
    assert grid.xy.tolist() == [[10, 10], [30, 10], [10, 30], [30, 30]]
    torch.testing.assert_close(grid, sift.describe(sift.gaussian_pyramid(image), sift.keypoints_at(grid.xy, 3)))
    assert sift.dense(image, step=20, mask=(torch.arange(50) > 10).expand(40, 50)).xy.tolist() == [[30, 10], [30, 30]]


@pytest.mark.parametrize("size", [(1, 1), (1, 9), (3, 2)])
def test_a_grid_on_a_tiny_image(size):
    image = torch.rand(size, generator=seeded(0))
    assert len(sift.dense(image).xy) == 0
    alone = sift.dense(image, step=1, scale=9)
    assert alone.descriptors.shape == (image.numel(), 128)
    torch.testing.assert_close(sift.dense([image, torch.ones(12, 12)], step=1, scale=9)[0], alone)


def test_bad_keypoints_are_refused():
    for xy, scale in [([[torch.nan, 1]], 2), ([[1, 1]], 0)]:
        with pytest.raises(ValueError, match="finite"):
            sift.describe(ramp(0), sift.keypoints_at(torch.tensor(xy), scale))
    with pytest.raises(ValueError, match="match the pyramid"):
        sift.describe(ramp(0), sift.keypoints_at(torch.ones(2, 3, 2), 2))
    with pytest.raises(ValueError, match="scale must be"):
        sift.keypoints_at(torch.ones(3, 2), torch.ones(2))
