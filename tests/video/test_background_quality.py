"""What the background models find, with their defaults."""

import pytest
import torch

from benchmarks import clips
from gpuseg.video import MixtureBackground, RunningAverage

SIZE = (60, 80)
BOX = (..., slice(15, 45), slice(25, 55))
RED = torch.tensor([0.9, 0.2, 0.2])[:, None, None]


def scene(length, size=SIZE):
    return clips.texture(size).repeat(length, 1, 1, 1)


def shares(masks):
    return masks.float().mean((1, 2))


def test_running_average_by_hand(device):
    model = RunningAverage(learning_rate=0.25)
    model(torch.tensor([0.0, 0.4, 0.5], device=device).view(3, 1, 1, 1))
    assert model.background().item() == pytest.approx(0.1 + 0.25 * (0.5 - 0.1))


def test_running_average_keeps_weak_pixels_that_join_strong_ones(device):
    frames = torch.zeros(2, 1, 1, 8, device=device)
    frames[1] = torch.tensor([0.15, 0.15, 0, 0.15, 0.5, 0.15, 0.05, 0.15])
    assert RunningAverage(low=0.1, high=0.2, radius=0)(frames)[1, 0].tolist() == [0, 0, 0, 1, 1, 1, 0, 0]


def test_running_average_follows_a_box(device):
    frames, truth = clips.made_up(None, 50, SIZE)
    assert clips.f_measure(RunningAverage()(frames.to(device)), truth) > 0.9


def test_running_average_drops_a_ghost(device):
    frames = scene(25)
    frames[0][BOX] = RED
    masks = RunningAverage()(clips.filmed(frames).to(device))
    assert masks[1].any() and not masks[15:].any()


def test_a_mixture_learns_both_values_of_a_flickering_pixel(device):
    frames = torch.full((60, 1, 1, 9), 125, dtype=torch.uint8, device=device)
    frames[..., 4], frames[2::3, ..., 4] = 50, 200  # as far from its neighbours either way: no object, no ghost
    model = MixtureBackground(radius=0)
    assert not model(frames)[6:].any()
    weight, heaviest = model.weights[:, 0, 0, 4].max(0)
    assert model.background()[0, 0, 4].item() == pytest.approx(50 / 255)
    assert model.means[0, heaviest, 0, 0, 4].item() == pytest.approx(200)
    assert weight.item() == pytest.approx(1 / 3, abs=0.02)
    assert model(torch.full_like(frames[:1], 125))[0, 0, 4]  # their average is no background


@pytest.mark.parametrize("difficulty", clips.DIFFICULTIES)
def test_difficult_scenes(difficulty, device):
    frames, truth = clips.made_up(difficulty, 70, (90, 120), seed=1)
    assert clips.f_measure(MixtureBackground()(frames.to(device)), truth) > 0.9


@pytest.mark.parametrize("parked_for", [1, 100])
def test_a_ghost_fades_quickly_and_its_object_is_forgotten(parked_for, device):
    frames = scene(parked_for + 61)
    frames[:parked_for][BOX] = frames[-1][BOX] = RED
    model = MixtureBackground()
    masks = model(clips.filmed(frames).to(device))
    assert not masks[parked_for + 8 : -1].any()
    assert shares(masks[BOX])[-1] > 0.95
    assert (model.background().cpu() - frames[-2]).abs().max() < 0.03


def test_an_object_that_pauses_stays_and_leaves_no_ghost(device):
    frames = scene(165)
    frames[10:160][BOX] = RED
    masks = MixtureBackground()(clips.filmed(frames).to(device))
    assert shares(masks[10:160][BOX]).min() > 0.95
    assert not masks[160:].any()


def test_an_object_that_stays_for_good_becomes_background(device):
    frames = scene(90)
    frames[10:][BOX] = RED
    model = MixtureBackground(learning_rate=0.05)
    masks = model(clips.filmed(frames).to(device))
    assert masks[15].any() and not masks[40:].any()
    assert (model.background().cpu() - frames[-1]).abs().max() < 0.03


@pytest.mark.parametrize("channels", [1, 3])
def test_a_shadow_is_told_from_an_object_as_dark(channels, device):
    shadow, thing = scene(12)[:, :channels], scene(12)[:, :channels]
    shadow[-1][BOX] *= 0.6
    thing[-1][BOX] = shadow[-1][BOX].mean((1, 2), keepdim=True)
    shadow, thing = clips.filmed(shadow).to(device), clips.filmed(thing).to(device)
    assert not MixtureBackground()(shadow).any()
    assert shares(MixtureBackground(reject_shadows=False)(shadow)[BOX])[-1] > 0.95
    assert shares(MixtureBackground()(thing)[BOX])[-1] > 0.8


@pytest.mark.parametrize("gains", [(0.5, 0.5, 0.5), (1.8, 1.8, 1.8), (1.3, 1, 0.7)])
def test_a_change_of_light_is_no_foreground(gains, device):
    frames = scene(30)
    frames[10:20] *= torch.tensor(gains)[:, None, None]
    frames = clips.filmed(frames).to(device)
    assert not MixtureBackground()(frames).any()
    assert MixtureBackground(follow_light=False, reject_shadows=False)(frames)[10].float().mean() > 0.5


@pytest.mark.parametrize("before", [torch.zeros(1, 3, *SIZE), clips.texture(SIZE, 5, contrast=1).expand(60, 3, *SIZE)])
def test_a_new_scene_is_learnt_quickly(before, device):
    frames = torch.cat([before, scene(40)])
    frames[-1][BOX] = RED
    masks = MixtureBackground()(clips.filmed(frames).to(device))
    assert not masks[-25:-1].any()
    assert shares(masks[BOX])[-1] > 0.95


@pytest.mark.slow
def test_public_clips(data, device):
    pytest.importorskip("av")
    pairs = map(clips.public, clips.PUBLIC)
    scores = [clips.f_measure(MixtureBackground()(frames.to(device)), truth) for frames, truth in pairs]
    assert min(scores) > 0.9 and sum(scores) / len(scores) > 0.923
