"""What the command shows: progress and failures on stderr, and a summary on stdout."""

import logging
import re
import statistics
import sys
import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

if TYPE_CHECKING:
    from gpuseg.jobs import SegmentJob

SECONDS_BETWEEN_LINES = 5  # of progress, when stderr is a file or a pipe
SECONDS_BETWEEN_DRAWINGS = 0.05  # of the bar
KINDS_SHOWN = 4
# Control characters would command the terminal, and surrogates stand for bytes that are not text.
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def say(message: str, stream: TextIO | None = None) -> None:
    """Print one line, by default on stderr, with file names as they are: no markup and no wrapping."""
    text = UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], message)
    stream = stream or sys.stderr
    encoding = stream.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream)


def quiet_codecs() -> None:
    for codec in ("tifffile", "imagecodecs"):  # their remarks name no file; a failure has its own line
        logging.getLogger(codec).setLevel(logging.CRITICAL)


def report(job: "SegmentJob", output: str) -> int:
    """Run a job while showing its progress, and return the number of images that failed."""
    from gpuseg.io.results.layout import FAILURES_NAME

    columns = BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}"), TimeRemainingColumn()
    on_terminal = sys.stderr.isatty()
    written = skipped = failed = outdated = pixels = 0
    regions: Counter[int] = Counter()
    start = last_line = time.perf_counter()

    def throughput(images: int) -> str:
        seconds = time.perf_counter() - start
        megapixels = f", {pixels / seconds / 1e6:,.1f} megapixels/s" if images == written else ""
        return f"{images / seconds:,.1f} images/s{megapixels}"

    console = Console(stderr=True, soft_wrap=True)  # lines printed meanwhile go above the bar, unbroken
    with Progress(*columns, console=console, transient=True, disable=not on_terminal) as bar:
        task = bar.add_task("", total=len(job))
        for outcome, so_far in job.progress():
            if outcome:
                if outcome.error:
                    failed += 1
                    say(f"error: {outcome.error}")
                elif outcome.skipped:
                    skipped += 1
                else:
                    written, pixels = written + 1, pixels + outcome.pixels
                    regions[outcome.regions or 0] += 1
                    outdated += outcome.outdated
                for note in outcome.notes:
                    say(f"note: {outcome.path} {note}")
            if time.perf_counter() - last_line >= (SECONDS_BETWEEN_DRAWINGS if on_terminal else SECONDS_BETWEEN_LINES):
                last_line, rate = time.perf_counter(), throughput(so_far - skipped - failed)
                bar.update(task, completed=so_far, total=len(job), description=rate)
                if not on_terminal:
                    say(f"{so_far:,}/{len(job):,}: {rate}")

    say(
        f"Segmented {written:,} of {len(job):,} images into {output} on {job.place} "
        f"in {time.perf_counter() - start:,.1f} s ({throughput(written)})"
        + (f"; a median of {statistics.median(regions.elements()):,.0f} regions" if regions else "")
        + (f"; {outdated:,} redone, as an earlier release read them differently" if outdated else "")
        + (f"; {job.deleted:,} results of other settings deleted" if job.deleted else "")
        + (f"; {_passed_over(job.passed_over)}" if job.passed_over else "")
        + (f"; {skipped:,} already done" if skipped else "")
        + (f"; {failed:,} failed, listed in {Path(output, FAILURES_NAME)}" if failed else ""),
        sys.stdout,
    )
    return failed


def _passed_over(counts: Mapping[str, int]) -> str:
    kinds = [suffix or "no suffix" for suffix, _ in Counter(counts).most_common(KINDS_SHOWN)]
    return (
        f"{sum(counts.values()):,} other file(s) skipped ({', '.join(kinds + ['...'] * (len(counts) > KINDS_SHOWN))})"
    )
