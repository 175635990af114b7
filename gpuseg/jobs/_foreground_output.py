"""The output folder of `gpuseg foreground`. docs/video-files.md specifies it."""

import json
import os
import re
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from torch import Tensor

from gpuseg.io import Video
from gpuseg.io._encode import encode_png, software_of
from gpuseg.io._files import write_file, writing
from gpuseg.io._video import require_pyav
from gpuseg.jobs._layout import FOREGROUND_MARK as MARK
from gpuseg.jobs._layout import MASK_NAME, MASKS

FORMAT_VERSION = 1
RECORD, TIMES, OVERLAY = "foreground.json", "times.csv", "overlay.mp4"
TIMES_HEADER = b"frame,seconds,mask\n"
PART_NAME = re.compile(r"(\d{6,}\.png|foreground\.json|times\.csv|overlay\.mp4)\.[0-9a-f]{12}\.part")


class ForegroundOutput:
    """Holds the results of one run, and never replaces or deletes a file that no run wrote."""

    def __init__(self, folder: Path, video: Video, settings: dict[str, object], overlay: bool) -> None:
        self.frames = 0
        self._folder, self._video, self._settings, self._overlay = folder, video, settings, overlay
        self._open_files = ExitStack()
        if overlay:
            require_pyav("the overlay video, which --no-overlay leaves out,")
            from gpuseg.io._video_writer import check_encodable

            try:
                check_encodable(*video.shape[1:])
            except ValueError as error:
                raise ValueError(f"cannot write the overlay: {error}; pass --no-overlay") from error

    def claim(self, overwrite: bool) -> None:
        """Write the record. The results of an earlier run are refused or, with `overwrite`, deleted first."""
        folder = self._folder
        folder.mkdir(parents=True, exist_ok=True)
        if (folder / MASKS).exists() and (folder / MASKS).samefile(self._video.path):
            raise ValueError(f"the masks would go among the frames in {self._video.path}; choose another output folder")
        earlier = self._occupants()
        for path in earlier:
            if path.exists() and path.samefile(self._video.path):
                raise ValueError(f"the results would replace the input {path}; choose another output folder")
            if not _is_result(path):
                raise ValueError(
                    f"{path} is in the way, and {MARK} did not write it; move it or choose another output folder"
                )
        if earlier and not overwrite:
            raise ValueError(
                f"{folder} holds the results of an earlier run; "
                "choose another output folder, or pass --overwrite to delete them"
            )
        if earlier:
            self._write_record(complete=False)  # so that it never vouches for a half-deleted run
        for path in earlier:
            if path.name != RECORD:
                path.unlink()
        (folder / RECORD).touch(exist_ok=bool(earlier))  # of two runs that start together, one stops here
        self._write_record(complete=False)

    def write(self, masks: Tensor, times: Sequence[float], pictures: Tensor | None) -> None:
        """Add (T, H, W) bool masks with their times, and (T, 3, H, W) pictures for the overlay."""
        for index, (mask, time) in enumerate(zip(masks.byte().mul_(255).numpy(), times, strict=True)):
            name = f"{MASKS}/{self.frames:06}.png"
            write_file(self._folder / name, encode_png(mask, MARK, flat=True))
            if not self.frames:
                self._open_streams()
            self._times.write(f"{self.frames},{time:.6f},{name}\n".encode())
            self.frames += 1
            if pictures is not None:
                self._writer.write(pictures[index], time)

    def finish(self, complete: bool) -> None:
        """Give the overlay and the times their final names, however few frames they hold."""
        try:
            self._open_files.close()
        except BaseException:
            complete = False
            raise
        finally:
            self._write_record(complete)

    def _open_streams(self) -> None:
        self._times = self._open_files.enter_context(writing(self._folder / TIMES))
        self._times.write(TIMES_HEADER)
        if self._overlay:
            from gpuseg.io._video_writer import writing_video

            _, height, width = self._video.shape
            overlay = writing_video(self._folder / OVERLAY, height, width, self._video.pixel_aspect, MARK)
            self._writer = self._open_files.enter_context(overlay)

    def _occupants(self) -> list[Path]:
        """List what stands under the names of results, or among the masks."""
        names = (RECORD, TIMES, OVERLAY)
        paths = [path for path in self._folder.iterdir() if PART_NAME.fullmatch(path.name)]
        paths += [self._folder / name for name in names if os.path.lexists(self._folder / name)]
        if (masks := self._folder / MASKS).is_dir():
            return paths + sorted(path for path in masks.iterdir() if not _is_clutter(path.name))
        return [*paths, masks] if os.path.lexists(masks) else paths

    def _write_record(self, complete: bool) -> None:
        _, height, width = self._video.shape
        record = {"format_version": FORMAT_VERSION, "software": MARK, "video": str(self._video.path), **self._settings}
        record |= {"width": width, "height": height, "start": self._video.start}
        with writing(self._folder / RECORD) as file:
            text = json.dumps(record | {"frames": self.frames, "complete": complete}, indent=2)
            file.write(text.encode() + b"\n")


def _is_clutter(name: str) -> bool:
    """Tell the files that a file browser leaves in any folder that it shows."""
    return name.startswith(".") or name in ("Thumbs.db", "desktop.ini")


def _is_result(path: Path) -> bool:
    if not path.is_file():
        return False
    if PART_NAME.fullmatch(path.name):
        return True
    if path.name == RECORD:
        try:
            return json.loads(path.read_bytes())["software"] == MARK
        except (ValueError, LookupError, TypeError):
            return False
    if path.name == TIMES:
        with path.open("rb") as file:
            return file.read(len(TIMES_HEADER)) == TIMES_HEADER
    if path.name == OVERLAY:
        require_pyav(f"recognising {path}")
        from gpuseg.io._video_writer import comment_of

        return comment_of(path) == MARK
    return bool(MASK_NAME.fullmatch(path.name)) and software_of(path) == MARK
