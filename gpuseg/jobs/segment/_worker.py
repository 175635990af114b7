"""What a worker does: it reads images into its buffer, and writes the results that it then finds there.

Only a worker that is given a segmenter imports torch.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from gpuseg.io.results.listing import Source
from gpuseg.io.results.tar import Splice, write_splice
from gpuseg.jobs._outcome import Outcome, stop_if_full
from gpuseg.jobs.segment._batch import BatchLayout, Limits, Loaded, corner, fill, lay_out, weight
from gpuseg.jobs.segment._buffer import Buffer
from gpuseg.jobs.segment._plan import Plan
from gpuseg.jobs.segment._results import Results, Ticket
from gpuseg.jobs.segment._shards import Contents, Member, load_member, open_shard

if TYPE_CHECKING:
    from gpuseg.jobs.segment._segmenter import Causes, Segmenter

Item = Source | Member
READ_ERRORS = (OSError, ValueError, MemoryError)


class Done(NamedTuple):
    outcome: Outcome | None  # None for a file that turned out to be one of gpuseg's own results
    members: bytes | None = None  # its results, for an image in a shard


class Worker:
    def __init__(self, plan: Plan, limits: Limits, buffer: Buffer, segmenter: "Segmenter | None") -> None:
        self._plan, self._limits, self._buffer, self._segmenter = plan, limits, buffer, segmenter
        self._results = Results(plan)

    def read(self, items: Sequence[Item]) -> BatchLayout:
        """Read one batch from the start of `items`."""
        self._done: list[Done] = []
        self._tickets: dict[int, tuple[Item, Ticket]] = {}
        images: dict[int, Loaded] = {}
        pixels = 0
        for place, item in enumerate(items):
            found = self._load(item)
            if found is None or isinstance(found, Outcome):
                self._done.append(Done(found))
                continue
            self._done.append(Done(None))
            images[place], self._tickets[place] = found[0], (item, found[1])
            pixels += weight(images[place].pixels.shape)
            if pixels >= self._limits.batch:
                break
        self._batch = lay_out(images, self._limits, self._plan.overlay, self._plan.spacing)
        fill(self._batch, images, self._buffer.view(self._batch.nbytes))
        return self._batch

    def segment(self) -> "Causes":
        assert self._segmenter is not None
        return self._segmenter(self._batch, *self._batch.split(self._buffer.view(self._batch.nbytes)))

    def write(self, causes: "Causes") -> list[Done]:
        """Write the batch's results, and return what became of each item that `read` took."""
        _, outputs = self._batch.split(self._buffer.view(self._batch.nbytes))
        for stack in self._batch.stacks:
            labels, overlays = stack.labels.of(outputs), stack.overlays and stack.overlays.of(outputs)
            for row, (place, size) in enumerate(zip(stack.items, stack.sizes, strict=True)):
                item, ticket = self._tickets[place]
                path = Path(item.path)
                if place in causes:
                    self._done[place] = Done(Outcome(path, f"cannot segment {path}: {causes[place]}"))
                    continue
                own = labels[row : row + 1] if len(size) == 3 else labels[row]
                own, overlay = (
                    own[corner(size)],
                    None if overlays is None else overlays[row][corner(size if len(size) == 2 else ())],
                )
                try:
                    members = ticket.finish(own, overlay)
                    self._done[place] = Done(
                        Outcome(path, None, own.size, ticket.notes, False, int(own.max()) + 1, ticket.outdated), members
                    )
                except (OSError, ValueError, MemoryError) as error:
                    self._done[place] = Done(Outcome(path, failure_to_write(path, error, self._plan)))
        return self._done

    def open_shard(self, source: Source) -> Contents | Outcome | None:
        try:
            return open_shard(source, self._plan, self._results)
        except READ_ERRORS as error:
            return self._failure_to_read(source, error)

    def splice(self, original: Path, copy: Path, splice: Splice) -> None:
        write_splice(original, copy, splice)

    def _load(self, item: Item) -> tuple[Loaded, Ticket] | Outcome | None:
        try:
            return load_member(item, self._results) if isinstance(item, Member) else self._results.load(item)
        except READ_ERRORS as error:
            return self._failure_to_read(item, error)

    def _failure_to_read(self, item: Item, error: Exception) -> Outcome:
        path, cause = Path(item.path), str(error)
        if not isinstance(error, ValueError):
            cause = f"cannot read {path}: {getattr(error, 'strerror', 'out of memory')}"
        return Outcome(path, cause.replace(str(self._plan.base / path), str(path)))


def failure_to_write(path: Path, error: Exception, plan: Plan) -> str:
    """Return the message for one image or shard, unless the disk is full, which stops the run."""
    stop_if_full(error, plan.output)
    return f"cannot write the results of {path}: {getattr(error, 'strerror', None) or str(error) or 'out of memory'}"
