"""Runs steps in another process, and writes down what they print as they print it.

A CUDA fault spoils its process for good, and a hung kernel cannot be interrupted, so the process is replaced after
a step that does not pass. Until then steps share it, as PyTorch and CUDA take seconds to start.
"""

import codecs
import faulthandler
import math
import os
import pickle
import signal
import subprocess
import sys
import textwrap
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from queue import SimpleQueue
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
PASSED, CUT_SHORT, NOT_STARTED = "passed", "cut short", "not started"
FAULTS = FAILED, CRASHED, HUNG = "failed", "crashed", "hung"
GRACE = 2  # seconds for a process to print its stack and end


class Step(NamedTuple):
    name: str
    function: Callable[[], bool | None]  # picklable; it fails by raising or by returning False
    patience: float = math.inf  # seconds without output that count as a hang


class Report:
    """Text goes to the file and the terminal at once, so that a kill loses nothing."""

    def __init__(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"")
        self.path = path

    def write(self, text):
        text = text.replace(f"{ROOT}/", "")
        with self.path.open("a", encoding="utf-8") as file:
            file.write(text)
        print(text, end="", flush=True)

    def say(self, line):
        self.write(f"{line}\n")


def as_code(text):
    """Indented, unlike fenced, text may stand inside a fence too."""
    return f"\n\n{textwrap.indent(text, '    ')}\n" if text.strip() else ""


class Runner:
    def __init__(self, report):
        self.report, self._process = report, None

    def __enter__(self):
        return self

    def __exit__(self, error, *_):
        if self._process and not error:  # lets it remove its temporary files and shared memory
            with suppress(ConnectionError, subprocess.TimeoutExpired):
                self._channel.send(sys.exit)
                self._process.wait(GRACE)
        self._stop()

    def run(self, step, deadline=math.inf):
        """Return how a step ended. `deadline` is a time of `time.monotonic`."""
        if time.monotonic() >= deadline:
            return NOT_STARTED
        # Starting is silent, and slow from a cold disk, so it is no hang.
        outcome = PASSED if self._process else self._start(deadline)
        if outcome == PASSED:
            with suppress(ConnectionError):  # its death is then found below
                self._channel.send(step.function)
            outcome = self._follow(step.patience, deadline)
        if outcome != PASSED:
            status = self._stop(show_stack=outcome in (HUNG, CUT_SHORT))
            detail = {CRASHED: f", with status {status}", HUNG: f", silent for {step.patience:g} s"}.get(outcome, "")
            self.report.say(f"\n**{step.name}: {outcome}{detail}**\n")
        return outcome

    def _start(self, deadline):
        self._channel, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "benchmarks.runner", str(theirs.fileno())],
                cwd=ROOT,
                env=os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8"},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # so that its own children end with it
            )
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        return self._follow(math.inf, deadline)

    def _read(self):
        """Return what has been printed, or None at the end."""
        data = os.read(self._process.stdout.fileno(), 2**20)  # all that a pipe holds
        return self._decoder.decode(data) if data else None

    def _follow(self, patience, deadline):
        output, heard = self._process.stdout, time.monotonic()
        while (left := min(heard + patience, deadline) - time.monotonic()) > 0:
            ready = wait([output, self._channel], min(left, 1))
            if self._channel in ready:
                if wait([output], 0):
                    self.report.write(self._read() or "")
                try:
                    return self._channel.recv()
                except (EOFError, ConnectionError):
                    return CRASHED
            if ready and (text := self._read()):
                self.report.write(text)
                heard = time.monotonic()
            elif self._process.poll() is not None:  # a child that it forked holds the channel open
                return CRASHED
        return HUNG if heard + patience < deadline else CUT_SHORT

    def _stop(self, show_stack=False):
        if self._process is None:
            return None
        if show_stack:
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(GRACE)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):  # a process stuck in the driver outlives even that
            self._process.wait(GRACE)
        if wait([self._process.stdout], 0):
            self.report.write(as_code(self._read() or ""))
        self._process.stdout.close()
        self._channel.close()
        process, self._process = self._process, None
        return process.returncode


def serve(channel):
    """Run the functions that come down the channel, until it closes."""
    os.set_inheritable(channel.fileno(), False)
    stderr = os.dup(2)  # pytest redirects the original
    faulthandler.enable(stderr)
    faulthandler.register(signal.SIGTERM, stderr, chain=True)
    # A step's own workers are ended by this signal as a matter of course.
    os.register_at_fork(after_in_child=lambda: faulthandler.unregister(signal.SIGTERM))
    functions = SimpleQueue()

    def listen():
        with suppress(EOFError, ConnectionError):
            while True:
                functions.put(channel.recv_bytes())
        os.killpg(0, signal.SIGKILL)  # the check was killed, and nothing of it may keep the GPU

    threading.Thread(target=listen, daemon=True).start()
    outcome = PASSED
    while True:
        channel.send(outcome)
        try:
            outcome = FAILED if pickle.loads(functions.get())() is False else PASSED
        except Exception:
            print(as_code(traceback.format_exc()))
            outcome = FAILED


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
