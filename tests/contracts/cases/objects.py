import torch

from gpuseg import video
from tests.contracts.harness import Case

MASKS = torch.rand(3, 2, 20, 24, generator=torch.Generator().manual_seed(0)) < 0.3


def without_padding(from_batch, alone):
    return [padded[:, : part.shape[1]] for padded, part in zip(from_batch, alone, strict=True)]


CASES = [Case(video.moving_objects, {"masks": MASKS}, {"min_size": 3}, unpad=without_padding)]
