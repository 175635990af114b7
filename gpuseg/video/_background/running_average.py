"""Background subtraction against a moving average."""

import torch
from torch import Tensor

from gpuseg._core.ranges import ValueRange
from gpuseg.ops.video.background import average_step_, spread
from gpuseg.video._background import frame_level
from gpuseg.video._background.model import WHITE, BackgroundModel, Shapes, State, check_thresholds


class RunningAverage(BackgroundModel):
    """Finds what differs from a moving average of the frames: the simple, fast model for a steady scene.

    Call it on (T, C, H, W) or (B, T, C, H, W) frames for bool masks (T, H, W) or (B, T, H, W). Each frame is compared
    with the background, which then moves by `learning_rate * (frame - background)`, and faster where an object has
    left a ghost. A pixel is foreground if its largest absolute difference in any channel exceeds `low`, and it
    connects to one past `high`; 1 is white. `radius` sizes the clean-up, and by default follows the frame.
    `value_range` is (black, white); by default each stream takes it from its first frame that is not flat.

    >>> frames = torch.zeros(6, 3, 24, 32)
    >>> frames[5, :, 8:16, 10:20] = 1
    >>> RunningAverage(radius=0)(frames).sum((1, 2)).tolist()
    [0, 0, 0, 0, 0, 80]
    """

    def __init__(
        self,
        learning_rate: float = 0.005,
        *,
        low: float = 0.12,
        high: float = 0.25,
        radius: int | None = None,
        value_range: ValueRange = None,
    ) -> None:
        super().__init__(learning_rate, radius, value_range)
        self.low, self.high = check_thresholds(low, high)

    def extra_repr(self) -> str:
        names = "learning_rate low high radius value_range"
        return ", ".join(f"{name}={getattr(self, name)}" for name in names.split())

    def _shapes(self, channels: int, streams: int, height: int, width: int) -> Shapes:
        cells = frame_level.cell_shape(streams, height, width)
        return {"picture": (channels, streams, height, width), "samples": (channels, *cells)}  # of the last frame

    def _start(self, state: State, frame: Tensor) -> None:
        state["picture"].copy_(frame)
        state["samples"].copy_(frame_level.sampled(frame))

    def _step(self, state: State, frame: Tensor) -> Tensor:
        low, high, samples = self.low * WHITE, self.high * WHITE, frame_level.sampled(frame)
        tolerance = torch.full_like(samples[0, :, :1, :1], low / 2)
        ghosts = frame_level.changes(samples, state["samples"], frame_level.sampled(state["picture"]), tolerance).ghosts
        state["samples"].copy_(samples)
        rate = torch.full_like(samples[0], self.learning_rate)
        rate.masked_fill_(ghosts, frame_level.ghost_rate(self.learning_rate))
        height, width = frame.shape[2:]
        rate = spread(rate, frame_level.spacing(height, width), height, width)
        return average_step_(frame, state["picture"], rate, low, high)
