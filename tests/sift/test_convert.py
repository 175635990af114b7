import math
from types import SimpleNamespace

import pytest
import torch

from gpuseg import sift
from tests.keypoint_samples import random_keypoints, stacked
from tests.support import data


@pytest.fixture(scope="module")
def photograph():
    pytest.importorskip("skimage")
    return data.read(data.bundled_paths()[0])[1, :256, 100:356].contiguous()


@pytest.fixture(scope="module")
def cv2():
    return pytest.importorskip("cv2")


def test_a_quarter_turn_by_hand():
    keypoints = sift.keypoints_at(torch.tensor([[30, 40]]), 2, math.pi / 2)
    torch.testing.assert_close(sift.to_kornia(keypoints, radius=1), torch.tensor([[[0.0, -2, 30], [2, 0, 40]]]))
    assert sift.to_opencv(keypoints).arguments()[0][:4] == (30, 40, 4, 90)


@pytest.mark.parametrize("normalization", ["root", "lowe"])
def test_a_batch_returns_from_opencv_with_its_padding(normalization):
    batch = stacked([random_keypoints(count, width=128) for count in (9, 0, 4)])
    converted = sift.to_opencv(batch, normalization=normalization)
    assert not any(field[~batch.valid].any() for field in (*converted, sift.to_kornia(batch)))
    back = sift.from_opencv(converted, normalization=normalization)
    torch.testing.assert_close(back[:4], batch[:4])
    torch.testing.assert_close(back[4:], batch[4:], atol=0.012, rtol=0)  # values were rounded to whole numbers


def test_angles_stay_below_a_full_turn():
    points = [SimpleNamespace(pt=(0, 0), size=2, angle=angle, response=0) for angle in (360, -1, -1e-9, -90)]
    assert sift.from_opencv(points).angle.tolist() == pytest.approx([0, 0, 0, 1.5 * math.pi])


def test_opencv_keypoints_return_unchanged(photograph, cv2):
    points, descriptors = cv2.SIFT_create().detectAndCompute(photograph.numpy(), None)
    (back,) = sift.to_opencv([sift.from_opencv(points, descriptors)])
    expected = [(*p.pt, p.size, p.angle, p.response, p.octave & 0xFFFF) for p in points]
    torch.testing.assert_close(torch.tensor(back.arguments()), torch.tensor(expected))
    assert (back.descriptors - torch.from_numpy(descriptors)).abs().max() <= 1


def test_opencv_describes_our_keypoints_as_we_do(photograph, cv2):
    ours = sift.to_opencv(sift.extract(photograph))
    points = [cv2.KeyPoint(*arguments) for arguments in ours.arguments()]
    _, theirs = cv2.SIFT_create(enable_precise_upscale=True).compute(photograph.numpy(), points)
    assert (ours.descriptors - torch.from_numpy(theirs)).norm(dim=1).median() < 0.1 * 512  # unrelated ones: about 512


def test_opencv_keypoints_locate_ours_in_a_turned_image(photograph, cv2):
    theirs = cv2.SIFT_create(enable_precise_upscale=True).detectAndCompute(photograph.numpy(), None)
    location = sift.locate(sift.from_opencv(*theirs), sift.extract(photograph.rot90()), model="similarity")
    torch.testing.assert_close(
        location.transform, torch.tensor([[0.0, 1, 0], [-1, 0, 255], [0, 0, 1]]), atol=0.05, rtol=0
    )


def test_an_image_in_which_opencv_finds_nothing(cv2):
    nothing = sift.from_opencv(*cv2.SIFT_create().detectAndCompute(torch.zeros(32, 32).byte().numpy(), None))
    assert not sift.locate(nothing, random_keypoints(9, width=128)).found


def test_kornia_reads_the_frames(photograph):
    feature = pytest.importorskip("kornia.feature")
    keypoints = sift.extract(photograph[None, None], max_keypoints=60)
    frames = sift.to_kornia(keypoints)
    expected = feature.laf_from_center_scale_ori(
        keypoints.xy, 6 * keypoints.scale[..., None, None], -keypoints.angle.rad2deg()[..., None]
    )
    torch.testing.assert_close(frames, expected, atol=1e-3, rtol=0)
    # In the patch that kornia cuts out, the main gradient points along +x.
    patches = feature.extract_patches_from_pyramid(photograph[None, None] / 255, frames, 32)[0]
    assert feature.PatchDominantGradientOrientation(32)(patches).cos().median() > 0.9


def test_errors():
    point = SimpleNamespace(pt=(0, 0), size=2, angle=0, response=0)
    with pytest.raises(TypeError, match=r"cv2\.KeyPoint objects"):
        sift.from_opencv(([point], None))
    with pytest.raises(ValueError, match="a row for each of 1 keypoints"):
        sift.from_opencv([point], torch.ones(2, 128))
    with pytest.raises(ValueError, match="normalization='lowe'"):
        sift.from_opencv([point], -torch.ones(1, 128))
    with pytest.raises(ValueError, match="for one image"):
        sift.to_opencv(stacked([random_keypoints(2)])).arguments()
