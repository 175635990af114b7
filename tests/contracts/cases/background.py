import torch

from gpuseg import video
from tests.contracts.harness import Case
from tests.support.clips import made_up

CLIPS = torch.stack([made_up(name, 16, (21, 26))[0] for name in ("shadow", "light switch", "shaking camera")])


def with_fresh(model):
    return lambda frames: model()(frames)


CASES = [
    Case(with_fresh(model), {"frames": frames}, covers=model)
    for model, frames in [(video.RunningAverage, CLIPS), (video.MixtureBackground, CLIPS / 255)]
]
