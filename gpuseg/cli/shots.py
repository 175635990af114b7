"""`gpuseg shots`: prints the frame and the time at which each shot begins."""

import json
from typing import TYPE_CHECKING, Annotated

import typer

from gpuseg.cli._common import DeviceOption, JsonOption, exiting_with
from gpuseg.cli._video import FrameRateOption, VideoArgument, frame_progress, noting_flaws
from gpuseg.cli.methods import ValueRangeOption, value_range_of
from gpuseg.cli.report import say
from gpuseg.cli.segment import REFUSED, SOME_FAILED

if TYPE_CHECKING:
    from gpuseg.jobs import Cut

COLUMNS = "{:>8}  {:>10}  {:>12}"


def shots(
    video: VideoArgument,
    fades: Annotated[bool, typer.Option("--fades", help="Also find fades.")] = False,
    as_json: JsonOption = False,
    value_range: ValueRangeOption = None,
    frame_rate: FrameRateOption = 25,
    device: DeviceOption = "auto",
) -> None:
    """Print the first frame of every shot after the first, counted from 0, with its time."""
    with exiting_with(REFUSED, "the video"):
        from gpuseg.jobs import ShotsJob

        job = ShotsJob(
            video, fades=fades, value_range=value_range_of(value_range), device=device, frame_rate=frame_rate
        )
    cuts: list[Cut] = []
    complete = False
    if not as_json:
        print(COLUMNS.format("frame", "seconds", "time"))
    try:
        with (
            exiting_with(SOME_FAILED, "the video"),
            noting_flaws(job.video),
            frame_progress(job.video.expected_frames) as show,
        ):
            for found in job.by_clip():
                cuts += found
                if found and not as_json:
                    print("\n".join(map(_row, found)), flush=True)
                show(job.frames)
        complete = True
    finally:
        if as_json:
            record = {"video": video, "frames": job.frames, "complete": complete, "start": job.video.start}
            record |= {"damaged": job.video.damaged, "notes": job.video.notes}
            print(json.dumps(record | {"cuts": [cut._asdict() for cut in cuts]}))
    say(f"Found {len(cuts):,} cut(s) in {job.frames:,} frames of {video}")


def _row(cut: "Cut") -> str:
    minutes, milliseconds = divmod(round(abs(cut.time) * 1000), 60_000)
    clock = f"{'-' if cut.time < 0 else ''}{minutes // 60}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
    return COLUMNS.format(cut.frame, f"{cut.time:.3f}", clock)
