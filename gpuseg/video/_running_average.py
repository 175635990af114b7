"""Background subtraction against a moving average."""

from torch import Tensor

from gpuseg.ops.background import average_step_
from gpuseg.video._model import WHITE, BackgroundModel, Shapes, State, check_thresholds


class RunningAverage(BackgroundModel):
    """Finds what differs from a moving average of the frames: the simple, fast model for a steady scene.

    Call it on (T, C, H, W) or (B, T, C, H, W) frames for bool masks (T, H, W) or (B, T, H, W). Each frame is compared
    with the background, which then moves by `rate * (frame - background)`; the rate of frame t is the larger of
    `learning_rate` and 1 / t. A pixel is foreground if its largest absolute difference in any channel exceeds `low`,
    and it connects to one past `high`; 1 is white. `radius` sizes the clean-up, and by default follows the frame.

    >>> import torch
    >>> frames = torch.zeros(6, 3, 24, 32)
    >>> frames[5, :, 8:16, 10:20] = 1
    >>> RunningAverage(radius=0)(frames).sum((1, 2)).tolist()
    [0, 0, 0, 0, 0, 80]
    """

    def __init__(
        self, learning_rate: float = 0.005, *, low: float = 0.1, high: float = 0.2, radius: int | None = None
    ) -> None:
        super().__init__(learning_rate, radius)
        self.low, self.high = check_thresholds(low, high)

    def extra_repr(self) -> str:
        return f"learning_rate={self.learning_rate}, low={self.low}, high={self.high}, radius={self.radius}"

    def _shapes(self, channels: int, streams: int, height: int, width: int) -> Shapes:
        return {"picture": (channels, streams, height, width)}

    def _start(self, state: State, frame: Tensor) -> None:
        state["picture"].copy_(frame)

    def _step(self, state: State, frame: Tensor) -> Tensor:
        return average_step_(frame, state["picture"], self._warm_rate(), self.low * WHITE, self.high * WHITE)
