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
from gpuseg._core.inputs import Limits, stretched
from gpuseg._core.parameters import check_choice
from gpuseg._core.ranges import ValueRange, check_value_range
from gpuseg.io.files import FilePath
from gpuseg.jobs._device import choose_device
from gpuseg.jobs.video._foreground_output import ForegroundOutput
from gpuseg.video.internal import StreamRanges, limits_at

MODELS = {"mixture": "MixtureBackground", "running_average": "RunningAverage"}  # classes of gpuseg.video
TINT = (255, 0, 0)


class ForegroundJob:
    """Writes the foreground masks of a video and an overlay into a folder, as `gpuseg foreground` does.

    Making a job checks everything that can be checked before any work, and writes foreground.json. Iterating over it,
    once, does the work and yields the number of frames written so far. However that ends, the files are left whole.
    The folder is locked against other runs from the making of the job until then, or until `close`.

    Args:
        video: a video file, a TIFF stack or a folder of frames.
        output: the folder for the results.
        method: "mixture" or "running_average".
        parameters: keyword arguments of the model.
        value_range: (black, white), for the model and the overlay. By default, the first frame with contrast gives it.
        device: "auto", "cpu", "cuda" or "cuda:N".
        frame_rate: frames per second of a folder, or of a TIFF that states none.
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
        value_range: ValueRange = None,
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
        model, parameters = getattr(models, MODELS[method]), dict(parameters or {})
        if value_range is not None and parameters.get("value_range") is not None:
            raise ValueError("value_range must be given once, and parameters holds it too")
        parameters["value_range"] = check_value_range(
            parameters.get("value_range") if value_range is None else value_range
        )
        self._ranges = StreamRanges()  # of the overlay, which settle as the model's do
        self.model = model(**parameters).to(self.device)
        arguments = inspect.signature(model).bind(**parameters)
        arguments.apply_defaults()
        settings = json.loads(json.dumps({"method": method, "parameters": arguments.arguments}))
        self.video = io.read_video(video, frame_rate=frame_rate)
        self._output = ForegroundOutput(self._folder, self.video, settings, overlay)
        try:
            with self._writing():
                self._output.claim(overwrite)
        except BaseException:
            self.video.close()
            raise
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

    def close(self) -> None:
        """Give up a job that has not begun, which frees its video and its folder."""
        if not self._started:
            self._started = True
            self._finish(complete=False)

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
            self._finish(complete)

    def _finish(self, complete: bool) -> None:
        with self._writing():
            self.video.close()
            self._output.finish(complete)

    def _segment(self, frames: Tensor) -> tuple[Tensor, Tensor | None]:
        try:
            masks = self.model(frames)
        except (ValueError, TypeError) as error:
            raise ValueError(f"cannot segment {self.video.path} from frame {self.frames}: {error}") from error
        if not self._overlay:
            return masks.cpu(), None
        self._ranges, limits = self._ranges.after(frames[None], self.model.value_range)
        return masks.cpu(), _tinted(frames, masks, limits_at(limits, 0)).cpu()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            with _interrupts_deferred():
                yield
        except OSError as error:
            raise ValueError(f"cannot write to {self._folder}: {error.strerror}") from error


def _tinted(frames: Tensor, masks: Tensor, limits: Limits) -> Tensor:
    """Return (T, 3, H, W) uint8 pictures whose foreground is halfway to the tint."""
    shown = frames[:, :3] if frames.shape[1] >= 3 else frames[:, :1].expand(-1, 3, -1, -1)
    if shown.dtype != torch.uint8 or limits is not None:
        shown = stretched(shown, None, 255, limits).clamp_(0, 255).round_().byte()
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
