"""Kills `gpuseg segment` or one of its workers at random moments, and checks what is left after each."""

import multiprocessing
import os
import random
import shutil
import sys
import tarfile
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from benchmarks.datasets import can_run_jobs, copy_photographs, pack_shards
from gpuseg import segment
from tests.support import data

LONGEST_WAIT = 1.5  # seconds from the first new result to a kill
SECONDS_TO_END = 10  # for the workers of a killed command


def command(arguments):
    from gpuseg.cli import main

    os.setsid()
    sys.argv[1:], sys.stdout = arguments, open(os.devnull, "w")  # noqa: PTH123, SIM115
    sys.stderr = sys.stdout
    os.dup2(sys.stdout.fileno(), 2)
    main()


def processes_of(session):
    import psutil

    found = []
    for process in psutil.process_iter():
        with suppress(OSError, psutil.Error):
            if os.getsid(process.pid) == session and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


class Checker:
    """Counts results that are wrong or torn, and finished ones that were lost or written again."""

    def __init__(self, output):
        from gpuseg import io

        self.output, self.seen, self.torn, self.lost = output, {}, 0, 0
        self.expected = segment.felzenszwalb([io.read_image(path) for path in data.source()[1]])

    def results(self):
        return {path: path.stat().st_ino for path in self.output.glob("*/*") if path.suffix != ".part"}

    def check(self):
        """Return the number of images that have their labels."""
        found = self.results()
        self.lost += sum(found.get(path) != inode for path, (inode, _) in self.seen.items())
        for path in found.keys() - self.seen.keys():
            try:
                self.seen[path] = found[path], self.images_in(path)
            except (ValueError, tarfile.TarError):
                self.torn += 1
        return sum(images for _, images in self.seen.values())

    def images_in(self, path):
        from gpuseg import io

        files = {path.name: path.read_bytes()}
        if path.suffix == ".tar":
            with tarfile.open(path) as shard:
                files = {one.name: shard.extractfile(one).read() for one in shard if one.name.endswith(".npz")}
        for name, content in files.items():
            if not io.decode_labels(content).equal(self.expected[int(name[:5]) % len(self.expected)]):
                raise ValueError(name)
        return len(files)


def run(bench):
    bench.table("Kills")
    if not (can_run_jobs(bench) and bench.has("psutil", "Kills")):
        return
    import psutil

    kills, count = (2, 12) if bench.quick else (100, 600)
    rng, context = random.Random(0), multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["benchmarks.kills", "gpuseg.jobs.segment._job"])  # each start then imports nothing
    killed, survivors, rounds, incomplete = {"command": 0, "worker": 0}, 0, 0, 0
    with tempfile.TemporaryDirectory() as scratch:
        folder, output = copy_photographs(Path(scratch, "in"), count), Path(scratch, "out")
        inputs, checker = [folder, pack_shards(folder, max(count // 20, 1))], Checker(output)
        while sum(killed.values()) < kills:
            rounds, status = rounds + 1, None
            inputs.reverse()
            arguments = ["segment", *map(str, inputs), "-o", str(output), "--device", str(bench.device), "--workers=2"]
            while status is None or status < 0:
                before, process = len(checker.seen), context.Process(target=command, args=(arguments,))
                process.start()
                while process.is_alive() and sum(killed.values()) < kills:
                    if len(checker.results()) == before and rng.random() > 0.002:  # mostly once it is at work
                        time.sleep(0.02)
                        continue
                    process.join(rng.uniform(0, LONGEST_WAIT) * (not bench.quick))
                    before = len(checker.results())
                    with suppress(psutil.Error, IndexError):
                        workers = [one for one in processes_of(process.pid) if "LokyProcess" in str(one.cmdline())]
                        victim = "worker" if killed["worker"] <= killed["command"] else "command"
                        (rng.choice(workers) if victim == "worker" else psutil.Process(process.pid)).kill()
                        killed[victim] += 1
                        process.join(None if victim == "command" else 0)
                process.join()
                status, deadline = process.exitcode, time.monotonic() + SECONDS_TO_END
                while processes_of(process.pid) and time.monotonic() < deadline:
                    time.sleep(0.02)
                survivors += len(processes_of(process.pid))
                done = checker.check()
            incomplete += bool(status or done != 2 * count or list(output.rglob("*.part")))
            shutil.rmtree(output)
            checker.seen = {}

    detail = f"{killed['command']} of the command and {killed['worker']} of a worker, on files and shards"
    bench.row(f"{kills} kills: results torn or wrong", checker.torn, at_most=0, detail=detail)
    bench.row("Finished results lost or written again", checker.lost, at_most=0)
    bench.row("Processes left behind", survivors, at_most=0)
    bench.row("Datasets that ended with a gap, a failure or a .part file", incomplete, at_most=0, detail=f"of {rounds}")
