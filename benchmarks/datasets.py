"""Folders and shards of photographs, for the benchmarks of dataset jobs."""

import shutil
import sys
import tarfile
from importlib.util import find_spec
from itertools import cycle, islice

from tests.support import data

FOR_JOBS = ("tifffile", "imagecodecs", "loky", "cloudpickle", "lazy_loader", "typer", "rich")


def can_run_jobs(bench):
    """Say whether this machine has what the benchmarks of jobs need; if not, add a row that says so."""
    if sys.platform != "linux":
        bench.say("| gpuseg segment | not run | | processes are watched through Linux's /proc |")
    return sys.platform == "linux" and all(bench.has(module, "gpuseg segment") for module in FOR_JOBS)


def missing_for_jobs():
    return [module for module in FOR_JOBS if find_spec(module) is None]


def copy_photographs(folder, count):
    folder.mkdir()
    for number, path in enumerate(islice(cycle(data.source()[1]), count)):
        shutil.copyfile(path, folder / f"{number:05}{path.suffix}")
    return folder


def pack_shards(photographs, per_shard):
    """Return a folder of shards with a folder's photographs."""
    folder, paths = photographs.with_name(f"{photographs.name}-shards"), sorted(photographs.iterdir())
    folder.mkdir()
    for number, start in enumerate(range(0, len(paths), per_shard)):
        with tarfile.open(folder / f"{number:03}.tar", "w", format=tarfile.USTAR_FORMAT) as shard:
            for path in paths[start : start + per_shard]:
                shard.add(path, path.name)
    return folder
