"""`gpuseg measure`: from images and their label files to a table of regions."""

import sys
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import track

from gpuseg.cli._common import DeviceOption, exiting_with, say_notes
from gpuseg.cli._output import writing_to
from gpuseg.cli._wording import in_command_terms
from gpuseg.cli.report import say
from gpuseg.cli.segment import REFUSED, SOME_FAILED


def measure(
    images: Annotated[str, typer.Argument(metavar="IMAGES", help="A folder of images, or one of them.")],
    labels: Annotated[str, typer.Argument(metavar="LABELS", help="The folder of their label maps, or one of them.")],
    output: Annotated[str, typer.Option("-o", "--output", metavar="CSV", help="The table to write.")],
    nodata: Annotated[float | None, typer.Option(help="Leave pixels of this value out of the statistics.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a file that another program wrote.")] = False,
    device: DeviceOption = "auto",
) -> None:
    """Write the area, centroid, box, perimeter and band statistics of every region as CSV."""
    rows = failed = 0
    with exiting_with(REFUSED, "the images"):
        from gpuseg.jobs import MeasureJob

        job = MeasureJob(images, labels, output, nodata=nodata, overwrite=overwrite, device=device)
        console = Console(stderr=True, soft_wrap=True)
        with writing_to(output):
            for outcome in track(job, "", len(job), console=console, transient=True, disable=not sys.stderr.isatty()):
                rows, failed = rows + (outcome.regions or 0), failed + bool(outcome.error)
                say_notes(str(outcome.path), outcome.notes)
                if outcome.error:
                    say(f"error: {in_command_terms(outcome.error)}")
    say(f"Measured {rows:,} regions of {len(job) - failed:,} of {len(job):,} images into {output}", sys.stdout)
    if failed:
        raise typer.Exit(SOME_FAILED)
