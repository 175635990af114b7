"""Each stream takes its range from its first frame that is not flat, and keeps it in its state."""

from pathlib import Path

import numpy as np
import pytest
import torch

from gpuseg.video import MixtureBackground, RunningAverage, ShotDetector, shots
from tests.samples import scenes
from tests.support.clips import made_up
from tests.support.counters import count

FRAMES = made_up("shadow", 24, (30, 41))[0]
FILM = scenes(3, 1, 20, 28).repeat_interleave(12, 0)
models = pytest.mark.parametrize("make", [RunningAverage, MixtureBackground])


def twelve_bit(frames):
    return (frames.int() * 16).to(torch.uint16)


def reloaded(model):
    fresh = type(model)()
    fresh.load_state_dict(model.state_dict())
    return fresh


@models
def test_12_bits_give_the_masks_of_8(make, device):
    frames = FRAMES.to(device, copy=True)
    frames[..., :2, :2], frames[..., -2:, :2] = 0, 255
    expected = make()(frames)
    assert expected.any()
    assert make()(twelve_bit(frames)).equal(expected)
    assert make(value_range=(0, 4080))(twelve_bit(frames)).equal(expected)
    assert make()(frames.float()).equal(expected)


@models
@pytest.mark.parametrize("dtype", [torch.uint16, torch.int32, torch.float32])
def test_the_range_waits_for_a_picture_and_is_then_kept(make, dtype, device):
    frames = torch.cat([FRAMES[:3] * 0, FRAMES, FRAMES[:3] // 4]).to(device).int().mul(16).to(dtype)
    whole, model, parts, first = make(), make(), [], make()
    expected = whole(frames)
    for clip in frames.split([1, 1, 2, 23, 3]):
        parts.append(model(clip))
        model = reloaded(model)
    assert torch.cat(parts).equal(expected)
    first(frames[3:4])
    kept = model.state_dict()["value_range"]
    assert kept.equal(first.state_dict()["value_range"])
    assert 2000 < kept[0, 1] < 4096
    model.reset()
    assert not len(model.state_dict()["value_range"])


def test_shots_in_any_range(device):
    film = scenes(3, 1, 20, 28, seed=1).repeat_interleave(12, 0).to(device)
    assert shots(torch.stack([film.short() * 4, film.short() * 60 - 9000])).starts.tolist() == [[12, 24]] * 2
    assert shots(twelve_bit(film // 8)).tolist() == [12, 24]
    assert shots(twelve_bit(film // 8), value_range=(0, 65535)).tolist() == []
    detector = ShotDetector()
    detector(twelve_bit(film[:5]))
    assert reloaded(detector).state_dict()["value_range"].equal(detector.state_dict()["value_range"])
    assert detector.state_dict()["value_range"].any()


def test_a_known_range_adds_no_wait(device):
    def waits(frames):
        model = RunningAverage()
        model(frames)
        return count(lambda: model(frames), device).waits

    frames = FRAMES[:1].to(device)
    assert waits(twelve_bit(frames)) == waits(frames)
    assert waits(frames * 16.0) == waits(frames / 255)


@pytest.mark.parametrize("make", [RunningAverage, MixtureBackground, ShotDetector])
def test_format_1_loads_with_the_range_of_the_dtype(make):
    """The file holds each model's state after `twelve_bit(FILM[:6])`, saved by a release that wrote format 1."""
    with np.load(Path(__file__).with_name("format_1.npz")) as stored:
        prefix = make.__name__ + "."
        state = {key.removeprefix(prefix): torch.from_numpy(stored[key]) for key in stored if key.startswith(prefix)}
    assert state["format_version"] == 1
    loaded, expected = make(), make(value_range=(0, 65535))
    loaded.load_state_dict(state)
    expected(twelve_bit(FILM[:6]))
    assert loaded(twelve_bit(FILM[6:])).equal(expected(twelve_bit(FILM[6:])))
    torch.testing.assert_close(loaded.state_dict(), expected.state_dict())


@pytest.mark.parametrize("opening", ["shutter", "speck", "fade"])
def test_a_dark_opening_does_not_set_the_range(opening):
    frames = FRAMES[:1].repeat(12, 1, 1, 1) * 16.0
    if opening == "shutter":
        frames[0].normal_(100, 2, generator=torch.Generator().manual_seed(0))
    elif opening == "speck":
        frames[0] = 0
        frames[0, :, 5, 5] = 1
    else:
        frames *= torch.linspace(0.01, 1, 12).view(-1, 1, 1, 1)
    frames, model, expected = frames.to(torch.uint16), RunningAverage(), RunningAverage()
    for clip in frames.split(5):
        model(clip)
        model = reloaded(model)
    expected(frames[-1:])
    assert model.state_dict()["value_range"].equal(expected.state_dict()["value_range"])
