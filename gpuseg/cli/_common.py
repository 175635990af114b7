"""What the commands share: options, and errors as one line with an exit status."""

import os
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from gpuseg.cli._shortage import is_shortage, start_threads
from gpuseg.cli._wording import in_command_terms
from gpuseg.cli.report import quiet_codecs, say

NOT_FOUND = 1  # the exit status of a search that ran, and found nothing

DeviceOption = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON in place of text.")]


@contextmanager
def exiting_with(status: int, inputs: str) -> Iterator[None]:
    """Turn any error into one line on stderr and an exit status. Left to Python, its status would be NOT_FOUND.

    `inputs`, such as "the video", stands in where an error names no file.
    """
    try:
        quiet_codecs()
        start_threads()
        yield
    except typer.Exit:
        raise
    except BrokenPipeError:  # the reader of stdout has left, which needs no remark
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the last flush would fail too
        raise typer.Exit(status) from None
    except Exception as error:
        if sys.flags.dev_mode:
            traceback.print_exc()
        traceback.clear_frames(error.__traceback__)  # they may hold the memory that the message needs
        say(f"error: {_explained(error, inputs)}")
        raise typer.Exit(status) from None


def _explained(error: Exception, inputs: str) -> str:
    if is_shortage(error):
        if "CUDA" in str(error):
            return f"the GPU is out of memory; resize {inputs}, or pass --device cpu"
        return f"out of memory; resize {inputs}, or give the command more memory"
    if isinstance(error, OSError) and error.strerror:
        return f"cannot read {error.filename or inputs}: {error.strerror}"
    if isinstance(error, ValueError | ImportError):
        return in_command_terms(str(error))
    summary = str(error).partition("\n")[0]
    return f"unexpected {type(error).__name__}: {summary}; set PYTHONDEVMODE=1 for a traceback to report"


def say_notes(path: str, notes: Iterable[str]) -> None:
    """Tell what a file holds that was left out."""
    for note in notes:
        say(f"note: {path} {note}")
