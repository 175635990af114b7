"""The names in an output folder, and its run.json. docs/files.md specifies both."""

import inspect
import json
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from gpuseg.io._files import writing
from gpuseg.io._labels import software_of
from gpuseg.jobs._methods import DEFAULT_LEVEL
from gpuseg.segment._agglomerative import DEFAULT_SEGMENTS

FORMAT_VERSION = 1
RECORD_NAME = "run.json"
PNG, TIFF, OVERLAY = ".png", ".tif", ".overlay.jpg"  # each is added to the image's whole name
MARK = "gpuseg segment "  # starts the header of a result; the path of its image follows, as JSON
PER_IMAGE = ("mask", "spacing", "features")  # arguments that describe an image, and are not settings of a run
# What a parameter that was left at None stands for, so that spelling out a default is no change of settings
MEANING_OF_NONE: dict[str, dict[str, object]] = {
    "felzenszwalb": {"connectivity": 8},
    "mean_shift": {"connectivity": 4},
    "agglomerative": {"connectivity": 4, "n_segments": DEFAULT_SEGMENTS},
    "hierarchy": {"level": DEFAULT_LEVEL},
}

Record = dict[str, object]


def make_record(method: Callable[..., object], parameters: Mapping[str, object]) -> Record:
    """Return the record, defaults included, as it reads back from JSON, so that the two can be compared."""
    arguments = inspect.signature(method).bind_partial(**parameters)
    arguments.apply_defaults()
    settings = {name: value for name, value in arguments.arguments.items() if name not in PER_IMAGE}
    record = {"format_version": FORMAT_VERSION, "method": method.__name__, "parameters": settings}
    return json.loads(json.dumps(record, allow_nan=False))


def read_record(folder: Path) -> Record | None:
    """Return a folder's run.json, or None if it has none that gpuseg wrote."""
    try:
        record = json.loads((folder / RECORD_NAME).read_bytes())
    except (OSError, ValueError):
        return None
    return record if isinstance(record, dict) and {"format_version", "method"} <= record.keys() else None


def write_record(folder: Path, record: Record) -> None:
    with writing(folder / RECORD_NAME) as file:
        file.write(json.dumps(record, indent=2).encode() + b"\n")


def mark_for(result: Path, source: Path) -> str:
    """Return the header text that ties a result to its image, by a path that survives moving both."""
    image, folder = source.parent.resolve() / source.name, result.parent.resolve()
    return MARK + json.dumps(Path(os.path.relpath(image, folder) if image.drive == folder.drive else image).as_posix())


def source_of(result: Path) -> Path | None:
    """Return the image that a file is a result of, or None if no run wrote it."""
    mark = software_of(result)
    try:
        return result.parent / json.loads(mark.removeprefix(MARK)) if mark.startswith(MARK) else None
    except (ValueError, TypeError):
        return None


def is_result(path: Path) -> bool:
    """Tell whether a file is a run's label map or overlay: by its name, and then by its header."""
    named_so = path.name.endswith(OVERLAY) or (path.suffix in (PNG, TIFF) and "." in path.stem)
    return named_so and source_of(path) is not None


def results_under(folder: Path) -> Iterator[Path]:
    """Yield the results that a folder's run.json speaks for: all but those under another run.json."""
    for path in folder.iterdir():
        if not path.is_dir():
            if is_result(path):
                yield path
        elif not path.is_symlink() and not path.name.startswith(".") and read_record(path) is None:
            yield from results_under(path)
