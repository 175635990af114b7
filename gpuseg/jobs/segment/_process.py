"""An object whose methods run in a worker process, which may die, and which never outlives this one."""

import gc
import logging
import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import suppress
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
from typing import Any, Generic, TypeVar

import loky
from loky.backend import resource_tracker as resource_tracker_of_loky

from gpuseg.jobs._outcome import RunStopped
from gpuseg.jobs.segment._buffer import SharedBuffer

Resident = TypeVar("Resident")
Result = TypeVar("Result")

MOST_STARTS = 20  # in a row, of workers that are killed before they are ready
KEPT_MAIL_BYTES = 2**26
ENVIRONMENT = {
    "PYTHONSAFEPATH": "1",  # a random.py in the current folder is not the module
    "OMP_NUM_THREADS": "1",  # there is a worker for each core
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e18",  # a batch is no leak, and a restart would lose it
    # glibc would hand each batch's decoded images back to the system, and fault them in again.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
}

_starting = threading.Lock()
_resident: Any  # in a worker
_mailbox: SharedBuffer


class Died(Exception):
    """The worker was killed, or crashed. The next call starts another."""


class Local(Generic[Resident]):
    """Keeps the object in this process, for work that would be done before a worker had started."""

    def __init__(self, resident: Resident) -> None:
        self._resident = resident

    def call(self, method: Callable[..., Result], *arguments: object, unless: Future | None = None) -> Result:
        """Return `method(resident, *arguments)`, or raise CancelledError once `unless` is done."""
        if unless is not None and unless.done():
            raise CancelledError
        return method(self._resident, *arguments)

    def close(self) -> None:
        pass


class Remote(Local[Resident]):
    """Keeps a copy of the object in a pool of one process. In a larger pool, one death would end every task.

    loky's workers do not import the main script, which therefore needs no `__main__` guard. Arguments and results go
    through shared memory, since a pool waits for ever on a message that a kill has cut short.
    """

    def __init__(self, resident: Resident) -> None:
        super().__init__(resident)
        self._mailbox = SharedBuffer()
        self._pool: Any = None

    def call(self, method: Callable[..., Result], *arguments: object, unless: Future | None = None) -> Result:
        if self._pool is None:
            self._start(unless)
        return self._exchange((method, arguments), unless)

    def close(self) -> None:
        self._stop()
        self._mailbox.close()

    def _start(self, unless: Future | None) -> None:
        if sys.platform != "win32":  # a worker inherits this thread's mask, and so ignores Ctrl-C while it imports
            resource_tracker.ensure_running()  # whose first start would lift the mask
            resource_tracker_of_loky.ensure_running()
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        for _ in range(MOST_STARTS):
            far_end, self._lifeline = multiprocessing.Pipe(duplex=False)
            with far_end, suppress(Died):
                self._pool = loky.ProcessPoolExecutor(
                    1, initializer=_begin, initargs=(far_end, self._mailbox), env=ENVIRONMENT
                )
                return self._exchange((None, self._resident), unless)
        raise RunStopped("the worker processes die as they start, perhaps for lack of memory; pass a lower --workers")

    def _exchange(self, message: object, unless: Future | None) -> Any:
        try:
            answer = self._submit(_post(self._mailbox, message))
            if unless is not None and answer not in wait([answer, unless], return_when=FIRST_COMPLETED).done:
                self._stop()
                raise CancelledError
            result = pickle.loads(self._mailbox.view(answer.result()).data)
            if answer.result() > KEPT_MAIL_BYTES:
                self._mailbox.release()
            return result
        except loky.BrokenProcessPool:
            self._stop()
            raise Died from None

    def _submit(self, size: int) -> Future:
        # A daemon, such as a Dask worker, may have no children lest it orphan them. These end with their parent.
        with _starting:
            this = multiprocessing.current_process()
            is_daemon, this.daemon = this.daemon, False
            try:
                return self._pool.submit(_answer, size)
            finally:
                this.daemon = is_daemon

    def _stop(self) -> None:
        if self._pool is not None:
            with self._lifeline, suppress(OSError):
                self._lifeline.send_bytes(b"")
            self._pool.shutdown()
            self._pool = None


def _post(mailbox: SharedBuffer, message: object) -> int:
    data = pickle.dumps(message)
    mailbox.view(len(data)).data[:] = data
    return len(data)


def _begin(lifeline: Connection, mailbox: SharedBuffer) -> None:
    def end_with_parent() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv_bytes()
        os._exit(0)

    global _mailbox
    _mailbox = mailbox
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C interrupts
    logging.disable()  # the codecs' remarks name no file, and a failure has its own report
    threading.Thread(target=end_with_parent, daemon=True).start()


def _answer(size: int) -> int:
    global _resident
    method, arguments = pickle.loads(_mailbox.view(size).data)
    if method is not None:
        return _post(_mailbox, method(_resident, *arguments))
    _resident = arguments
    gc.freeze()  # loky collects garbage every second, and need not walk the modules each time
    return _post(_mailbox, None)
