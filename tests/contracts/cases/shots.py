import torch

from gpuseg import video
from tests.contracts.harness import Case
from tests.samples import scenes


def trimmed(from_batch, alone):
    starts, valid = from_batch
    assert (starts[~valid] == -1).all()
    return [starts[valid]]


def streamed(frames, **options):
    return video.shots(frames.split(5, -4), **options)


PICTURES = scenes(3, 3, 20, 28)
CLIPS = PICTURES[torch.tensor([[0] * 6 + [1] * 6 + [2] * 2, [1] * 14, [2] * 7 + [0] * 7])]
FADED = CLIPS / torch.tensor(255.0) * (torch.arange(-7, 7).abs() / 7)[:, None, None, None]

CASES = [
    Case(video.shots, {"frames": CLIPS}, unpad=trimmed),
    Case(streamed, {"frames": FADED}, {"fades": True}, note="streamed", unpad=trimmed, covers=video.shots),
]
