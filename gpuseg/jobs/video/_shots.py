"""One run of the shot detector over a video: from frames to the cuts and their times."""

from array import array
from collections.abc import Iterator
from typing import Any, NamedTuple

from torch import Tensor

from gpuseg import io
from gpuseg._core.ranges import ValueRange
from gpuseg.io.files import FilePath
from gpuseg.jobs._device import choose_device


class Cut(NamedTuple):
    """The first frame of a shot."""

    frame: int  # counted from 0
    time: float  # in seconds on a player's clock


class ShotsJob:
    """Finds where the shots of a video begin, as `gpuseg shots` does.

    Iterating over a job, once, yields each `Cut` as soon as it is certain. If the video is truncated, the cuts until
    there come first, and then a ValueError. `frames` counts the frames read so far.

    Args:
        video: a video file, a TIFF stack or a folder of frames.
        fades: also find fades.
        value_range: (black, white). By default, the first frame with contrast gives it.
        device: "auto", "cpu", "cuda" or "cuda:N".
        frame_rate: frames per second of a folder, or of a TIFF that states none.

    >>> import tempfile
    >>> import torch
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     for number in range(40):
    ...         color = torch.tensor([200, 60, 30] if number < 20 else [30, 90, 200], dtype=torch.uint8)
    ...         io.write_picture(f"{folder}/{number}.png", color.view(3, 1, 1).expand(3, 16, 16))
    ...     list(ShotsJob(folder))
    [Cut(frame=20, time=0.8)]
    """

    def __init__(
        self,
        video: FilePath,
        *,
        fades: bool = False,
        value_range: ValueRange = None,
        device: str = "auto",
        frame_rate: float = 25,
    ) -> None:
        from gpuseg.video import ShotDetector

        self.device = choose_device(device)
        self._detector: Any = ShotDetector(fades=fades, value_range=value_range)
        self.video = io.read_video(video, frame_rate=frame_rate)
        self._times = array("d")  # of every frame, at 8 bytes each: a fade is certain only once it ends
        self._started = False

    @property
    def frames(self) -> int:
        return len(self._times)

    def __iter__(self) -> Iterator[Cut]:
        for cuts in self.by_clip():
            yield from cuts

    def by_clip(self) -> Iterator[list[Cut]]:
        """Do the same work, but yield after every clip, with the cuts that it made certain."""
        if self._started:
            raise ValueError("this job has run already; make a new one")
        self._started = True
        with self.video:
            try:
                for frames, times in self.video:
                    cuts = self._detect(frames.to(self.device))
                    self._times.extend(times.tolist())
                    yield self._timed(cuts)
            except ValueError:
                yield self._timed(self._detector.flush())
                raise
        yield self._timed(self._detector.flush())

    def _detect(self, frames: Tensor) -> Tensor:
        try:
            return self._detector(frames)
        except (ValueError, TypeError) as error:
            raise ValueError(f"cannot use {self.video.path} from frame {self.frames}: {error}") from error

    def _timed(self, cuts: Tensor) -> list[Cut]:
        return [Cut(frame, self._times[frame]) for frame in cuts.tolist()]
