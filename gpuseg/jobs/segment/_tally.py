"""Counts a run's images, of which those in shards are unknown until each shard is opened."""

from pathlib import Path

from gpuseg.jobs._outcome import Report, ShardProgress


class Tally:
    def __init__(self, files: int, shards: int) -> None:
        """`files` counts the shards too."""
        self._images, self._shards = files - shards, shards
        self._sizes: dict[Path, int] = {}
        self._segmented: dict[Path, int] = {}  # in the shards that are open
        self._in_shards = self._reported = self._closed = 0

    def add(self, report: Report) -> None:
        if report is None:
            self._images -= 1
        elif not isinstance(report, ShardProgress):
            self._reported += 1
            self._closed = max(self._closed - 1, 0)
        else:
            self._in_shards += report.images - self._sizes.get(report.path, 0)
            self._sizes[report.path] = report.images
            self._segmented[report.path] = report.segmented or 0
            if report.segmented is None:
                del self._segmented[report.path]
                self._closed += report.images  # counted while their outcomes arrive, so that the number never dips

    @property
    def so_far(self) -> int:
        return self._reported + self._closed + sum(self._segmented.values())

    @property
    def total(self) -> int:
        """Shards that are still to be opened count as the mean of the others."""
        unopened = self._shards - len(self._sizes)
        return self._images + self._in_shards + unopened * max(self._in_shards // max(len(self._sizes), 1), 1)
