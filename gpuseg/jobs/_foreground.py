"""One run of a background model over a video: from frames to mask files and an overlay."""

import inspect
import json
import signal
import threading
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor

from gpuseg import io
from gpuseg._core.inputs import scaled_pixels
from gpuseg._core.parameters import check_choice
from gpuseg.io._files import FilePath
from gpuseg.jobs._device import choose_device
from gpuseg.jobs._foreground_output import ForegroundOutput

MODELS = {"mixture": "MixtureBackground", "running_average": "RunningAverage"}  # classes of gpuseg.video
TINT = (255, 0, 0)


class ForegroundJob:
    """Writes the foreground masks of a video and an overlay into a folder, as `gpuseg foreground` does.

    Making a job checks everything that can be checked before any work, and writes foreground.json. Iterating over it,
    once, does the work and yields the number of frames written so far. However that ends, the files are left whole.

    Args:
        video: a video file, or a folder of frames.
        output: the folder for the results.
        method: "mixture" or "running_average".
        parameters: keyword arguments of the model.
        device: "auto", "cpu", "cuda" or "cuda:N".
        frame_rate: frames per second of a folder.
        overlay: also write the video with its foreground tinted.
        overwrite: delete the results of an earlier run, rather than refuse them.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     io.write_picture(f"{folder}/0.png", torch.zeros(3, 8, 8, dtype=torch.uint8))
    ...     ForegroundJob(folder, f"{folder}/out", overlay=False).run()
    1
    """

    def __init__(
        self,
        video: FilePath,
        output: FilePath,
        method: str = "mixture",
        parameters: Mapping[str, object] | None = None,
        *,
        device: str = "auto",
        frame_rate: float = 25,
        overlay: bool = True,
        overwrite: bool = False,
    ) -> None:
        from gpuseg import video as models

        check_choice("method", method, MODELS)
        if output == "":
            raise ValueError("output is empty; name a folder")
        self.device, self._folder, self._overlay = choose_device(device), Path(output), overlay
        if self._folder.exists() and not self._folder.is_dir():
            raise ValueError(f"output {output} is a file; name a folder")
        model, parameters = getattr(models, MODELS[method]), parameters or {}
        self.model = model(**parameters).to(self.device)
        arguments = inspect.signature(model).bind(**parameters)
        arguments.apply_defaults()
        settings = json.loads(json.dumps({"method": method, "parameters": arguments.arguments}))
        self.video = io.read_video(video, frame_rate=frame_rate)
        self._output = ForegroundOutput(self._folder, self.video, settings, overlay)
        with self._writing():
            self._output.claim(overwrite)
        self._started = False

    @property
    def frames(self) -> int:
        """The number of masks written so far."""
        return self._output.frames

    def run(self) -> int:
        """Do all the work, and return the number of frames."""
        for _ in self:
            pass
        return self.frames

    def __iter__(self) -> Generator[int, None, None]:
        if self._started:
            raise ValueError("this job has run already; make a new one")
        self._started, complete = True, False
        try:
            for frames, times in self.video:
                masks, pictures = self._segment(frames.to(self.device))
                with self._writing():
                    self._output.write(masks, times.tolist(), pictures)
                yield self.frames
            complete = True
        finally:
            with self._writing():
                self.video.close()
                self._output.finish(complete)

    def _segment(self, frames: Tensor) -> tuple[Tensor, Tensor | None]:
        try:
            masks = self.model(frames)
        except (ValueError, TypeError) as error:
            raise ValueError(f"cannot segment {self.video.path} from frame {self.frames}: {error}") from error
        return masks.cpu(), _tinted(frames, masks).cpu() if self._overlay else None

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            with _interrupts_deferred():
                yield
        except OSError as error:
            raise ValueError(f"cannot write to {self._folder}: {error.strerror}") from error


def _tinted(frames: Tensor, masks: Tensor) -> Tensor:
    """Return (T, 3, H, W) uint8 pictures whose foreground is halfway to the tint."""
    shown = frames[:, :3] if frames.shape[1] >= 3 else frames[:, :1].expand(-1, 3, -1, -1)
    if shown.dtype != torch.uint8:
        shown = scaled_pixels(shown, None, 255).clamp_(0, 255).round_().byte()
    tint = torch.tensor(TINT, dtype=torch.uint8, device=frames.device).view(3, 1, 1)
    return torch.where(masks[:, None], (shown >> 1) + (tint >> 1), shown)


@contextmanager
def _interrupts_deferred() -> Iterator[None]:
    """Hold Ctrl-C back until the block ends, so that masks, times and overlay stop at the same frame."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGINT) is None:
        yield
        return
    received: list[int] = []
    handler = signal.signal(signal.SIGINT, lambda number, _: received.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if received:
            signal.raise_signal(signal.SIGINT)
