import pytest
import torch

from gpuseg import viz
from tests.samples import label_maps, scenes, seeded

IMAGE = scenes(1, 3, 12, 15)[0]


@pytest.mark.parametrize("alpha", [0, 0.3, 1])
@pytest.mark.parametrize("size", [(12, 15), (5, 6, 7)])
def test_labels_are_blended_in_their_random_colors(alpha, size, device):
    images, labels = scenes(2, 3, *size).to(device), label_maps(2, *size).to(device)
    blend = images.double().lerp(viz.random_colors(labels, seed=3).double(), alpha)
    expected = blend.where(labels[:, None] >= 0, images)
    assert (viz.overlay_masks(images, labels, alpha=alpha, seed=3) - expected).abs().max() <= 0.502


def test_the_smallest_mask_shows_in_any_order():
    masks, image = torch.tensor([[[1, 1, 1, 0]], [[0, 1, 0, 0]], [[0, 1, 1, 0]]]).bool(), torch.zeros(1, 4)
    assert viz.overlay_masks(image, masks, alpha=1).equal(viz.random_colors(torch.tensor([[0, 1, 2, -1]])))
    assert viz.overlay_masks(image, masks[0]).equal(viz.overlay_masks(image, masks[:1]))
    assert not viz.overlay_masks(image, masks[:0]).any()


def test_heat_follows_viridis():
    colormaps = pytest.importorskip("matplotlib").colormaps
    ramp = torch.linspace(0, 1, 256)[None]
    expected = torch.from_numpy(colormaps["viridis"](ramp.numpy())[..., :3]).movedim(2, 0) * 255
    difference = (viz.overlay_heat(ramp, 40 * ramp - 7, alpha=1) - expected).abs()
    assert difference.mean() < 2
    assert difference.max() < 20


def test_coarse_heat_is_interpolated_within_its_range():
    heat = torch.rand(3, 5, generator=seeded(0))
    fine = torch.nn.functional.interpolate(heat[None, None], (12, 15), mode="bilinear")[0]
    ours, theirs = (viz.overlay_heat(IMAGE, one, heat_range=(-1, 2)).int() for one in (heat, fine))
    assert (ours - theirs).abs().max() <= 1
    ends = viz.overlay_heat(torch.zeros(1, 2), torch.tensor([[-5, 5]]), alpha=1, heat_range=(0, 1))
    assert ends[:, 0].T.tolist() == [[68, 1, 84], [253, 231, 37]]


def test_heat_that_is_not_finite_stays_clear_and_flat_heat_is_cold():
    picture = viz.overlay_heat(IMAGE, torch.tensor([[3, torch.inf, torch.nan]]), alpha=1)
    assert picture[..., 5:].equal(IMAGE[..., 5:])
    assert picture[..., :5].flatten(1).unique(dim=1).T.tolist() == [[68, 1, 84]]
    assert viz.overlay_heat(IMAGE, torch.full((2, 2), torch.nan)).equal(IMAGE)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: viz.overlay_masks(IMAGE, IMAGE[0] / 255), "masks must be bool or labels"),
        (lambda: viz.overlay_masks(IMAGE, IMAGE[0, 1:] > 0), r"masks must have shape \(12, 15\)"),
        (lambda: viz.overlay_masks(IMAGE, IMAGE[0] > 0, alpha=128), "alpha must be at most 1"),
        (lambda: viz.overlay_heat(IMAGE, IMAGE), r"heat must have shape \(h, w\)"),
        (lambda: viz.overlay_heat(IMAGE, IMAGE[0], heat_range=(1, 0)), "heat_range must be"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_a_uint8_mask_is_a_mask():
    image, mask = scenes(1, 3, 8, 9)[0], torch.ones(8, 9).tril() > 0
    assert viz.overlay_masks(image, mask.byte() * 255).equal(viz.overlay_masks(image, mask))
