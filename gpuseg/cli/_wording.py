"""Puts the library's messages, which speak to a caller in Python, in the terms of a command's user."""

import re
from functools import cache

import typer

from gpuseg.cli.methods import flag

# Phrases that only Python can follow, and what a command says instead. They apply in this order.
PHRASES = {
    r"(?<=: )(\[enforce .*allocate memory.*|MemoryError$|std::bad_alloc$|Unable to allocate .*)": "out of memory",
    r" \(torch\.nan_to_num\)": "",
    r"leave no-data values out with mask=": "declare the no-data value (--nodata)",
    r"leave (them|their pixels) out with mask=": "declare them as no-data",
    r"pass uint8, uint16, bool, or floats with 1 as white, such as \S+ / 255": "save it as 8 or 16 bits, or as floats",
    r"; convert it with \.(float|long)\(\)": "; save it in that type",
    r"; read it with read_image, and choose a value or a threshold": "; save it in black and white",
    r"put the channels first with \S+\.movedim\(.*?\), or permute": "save it with its channels first",
    r"pass their slices as a batch, or use segment\.(\w+)": r"save their slices as images, or use --method \1",
    r"pass their slices as a \(B, C, H, W\) batch": "save their slices as images",
    r"pass only the colour channels, without alpha, or ask for 'channels'.*": "choose one or three with --channels",
    r'use fewer components or features, or covariance="diag"': "lower --n-components, or pass --covariance diag",
    r"ask for fewer clusters": "lower --n-clusters",
    r"pass fewer streams or smaller frames": "resize the video",
    r"keep to that, or call \.reset\(\) to start again": "split the video there",
    r"resize them, or call reset\(\) to start another stream": "split the video there",
    r"or pass None to keep all": "or leave it out to keep all",
    r"read it as a volume": "pass --volumes to gpuseg segment",
    r"give either n_segments or (distance|level)\b": r"give either --n-segments or --\1",
    r"high must be at least low(.*); raise high too": r"--high must be at least --low\1; raise --high too",
    r"in the units of spacing": "in the units of --spacing",
    r"(^|(?<=: ))(images?|frames)(\[\d+\])? must ": "the pixels must ",
    r"\btorch\.(?=(bool|u?int\d+|b?float\d+|complex\d+)\b)": "",
}
# A word on its own, and so no part of a path; then "=value", or what marks it as the subject of a rule
WORD = re.compile(r"(?<![^\s(])([a-z][a-z_]*)(?:=(?=\S)|(?=[\s,;)]|$)(?=((?: of \w+)? must )?))")


def in_command_terms(message: str) -> str:
    """Return an error's message with options for parameters, and with advice that a command's user can follow.

    >>> in_command_terms("give either n_segments or level, got both")
    'give either --n-segments or --level, got both'
    >>> in_command_terms("cannot use n_segments/k.png: k must be finite")
    'cannot use n_segments/k.png: --k must be finite'
    """
    for phrase, replacement in PHRASES.items():
        message = re.sub(phrase, replacement, message)
    return WORD.sub(_as_option, message)


def _as_option(word: re.Match[str]) -> str:
    """Most options are English words too, so only those that read as a parameter are changed."""
    name, has_value, before = word[1], word[0].endswith("="), word.string[: word.start()]
    is_subject = word[2] and (not before or before.endswith(": "))
    if (is_subject or has_value or "_" in name) and flag(name) in _options():
        return flag(name) + " " * has_value
    return word[0]


@cache
def _options() -> frozenset[str]:
    from gpuseg.cli import app

    commands = typer.main.get_command(app).commands.values()  # type: ignore[attr-defined]
    return frozenset(name for command in commands for parameter in command.params for name in parameter.opts)
