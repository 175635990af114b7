"""What the commands share: options, and errors as one line with an exit status."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from gpuseg.cli._wording import in_command_terms
from gpuseg.cli.report import quiet_codecs, say

NOT_FOUND = 1  # the exit status of a search that ran, and found nothing

DeviceOption = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON in place of text.")]


@contextmanager
def exiting_with(status: int, inputs: str) -> Iterator[None]:
    """Turn an error that the user can mend into one line on stderr and an exit status.

    `inputs`, such as "the video", stands in where an error names no file.
    """
    import torch

    quiet_codecs()
    try:
        yield
    except BrokenPipeError:  # the reader of stdout has left, which typer passes over in silence
        raise
    except OSError as error:
        say(f"error: cannot read {error.filename or inputs}: {error.strerror}")
        raise typer.Exit(status) from None
    except (ValueError, ImportError, MemoryError, torch.OutOfMemoryError) as error:
        message = str(error) or f"out of memory; resize {inputs}"
        say(f"error: {in_command_terms(message)}")
        raise typer.Exit(status) from None


def say_notes(path: str, notes: Iterable[str]) -> None:
    """Tell what a file holds that was left out."""
    for note in notes:
        say(f"note: {path} {note}")
