"""The many ways in which a command runs out of memory."""

import errno
import re
import sys
import threading
from functools import cache

# From a thread that gets no stack, a library that cannot be loaded, C++, oneDNN, and the decoders' own allocators
SHORTAGE_WORDS = (
    "can't start new thread",
    "failed to map segment",
    "cannot allocate memory",
    "bad_alloc",
    "could not create a primitive",
    "out of memory",
    "insufficient memory",
    "mem_error",
)


def is_shortage(error: BaseException | None) -> bool:
    """Say whether a lack of memory is behind an error, which a reader may have passed on as a file's fault."""
    memory = sys.modules.get("gpuseg._core.memory")  # absent if there was no room for torch
    while error is not None:
        if isinstance(error, MemoryError) or (memory and memory.is_out_of_memory(error)):
            return True
        if isinstance(error, OSError) and error.errno:
            # FFmpeg passes on the EAGAIN of a thread that it cannot start. Elsewhere that means a lock is taken.
            if error.errno == errno.ENOMEM or (error.errno == errno.EAGAIN and type(error).__module__ == "av.error"):
                return True
        elif not isinstance(error, ValueError):  # which repeats the user's file names and options
            unquoted = re.sub(r"(?<!\w)'.*'", "", str(error)).lower()
            if any(words in unquoted for words in SHORTAGE_WORDS):
                return True
        error = error.__cause__ or error.__context__
    return False


@cache
def start_threads() -> None:
    """Start PyTorch's threads before the inputs take the memory: OpenMP exits with status 1 if it cannot start one.

    As many of Python's threads try the room first, since their failure is an exception.
    """
    import torch

    import gpuseg._core.memory  # noqa: F401  for `is_shortage`

    count, release = torch.get_num_threads(), threading.Event()
    work = torch.empty(2**16, dtype=torch.uint8, device="cpu")  # enough to be divided between threads
    trials = [threading.Thread(target=release.wait) for _ in range(count - 1)]
    try:
        for trial in trials:
            trial.start()
    finally:
        release.set()
    for trial in trials:
        trial.join()
    work.fill_(1)
