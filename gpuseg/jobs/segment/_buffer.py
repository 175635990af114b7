"""Memory that a process shares with its workers."""

import errno
import mmap
import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np

LARGEST_BUFFER = 2**35
# Mapping all pages in one call costs far less than a fault for each.
AT_ONCE = {"flags": mmap.MAP_SHARED | mmap.MAP_POPULATE} if sys.platform == "linux" else {}


class Buffer:
    """Bytes that are used again for each batch, since fresh pages cost more than the copies into them."""

    def __init__(self) -> None:
        self._bytes = np.empty(0, np.uint8)

    def view(self, size: int) -> np.ndarray:
        """Return the first `size` bytes. Only those of an earlier view that was no shorter keep their values."""
        if size > len(self._bytes):
            self._bytes = np.empty(size, np.uint8)
        return self._bytes[:size]

    def release(self) -> None:
        """Give the memory back, until the next view."""
        self._bytes = np.empty(0, np.uint8)

    def close(self) -> None:
        self.release()


class SharedBuffer(Buffer):
    """Pickles to a view of the same bytes. Either side may grow or release them while the other waits.

    `multiprocessing.shared_memory` cannot grow, outlives a killed run, and ends at the 64 MB of a container's /dev/shm.
    """

    def __init__(self) -> None:
        super().__init__()
        if hasattr(os, "memfd_create"):
            self._descriptor = os.memfd_create("gpuseg")
            self._path = f"/proc/{os.getpid()}/fd/{self._descriptor}"
        else:
            self._descriptor, self._path = tempfile.mkstemp(prefix="gpuseg-")

    def __getstate__(self) -> dict[str, object]:
        return {"_path": self._path, "_bytes": np.empty(0, np.uint8)}

    def view(self, size: int) -> np.ndarray:
        if size > (length := Path(self._path).stat().st_size):
            os.truncate(self._path, length := size + size // 4)  # with room for a somewhat larger batch
        if length != len(self._bytes) and length:
            with Path(self._path).open("r+b") as file:
                try:
                    self._bytes = np.frombuffer(mmap.mmap(file.fileno(), 0, **AT_ONCE), np.uint8)
                except OSError as error:
                    raise (MemoryError() if error.errno == errno.ENOMEM else error) from None
        return self._bytes[:size]

    def release(self) -> None:
        super().release()
        with suppress(PermissionError):  # Windows keeps a file that another process has mapped
            os.truncate(self._path, 0)

    def close(self) -> None:
        self._bytes = np.empty(0, np.uint8)
        os.close(self._descriptor)
        if not hasattr(os, "memfd_create"):
            Path(self._path).unlink()


def can_share() -> bool:
    """A shared buffer is a file to the system, so `ulimit -f` would hold for it."""
    if sys.platform == "win32":
        return True
    import resource

    limit = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
    return limit == resource.RLIM_INFINITY or limit >= LARGEST_BUFFER
