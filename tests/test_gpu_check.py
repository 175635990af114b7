"""The GPU check's machinery, with steps that fault and hang on the CPU."""

import os
import subprocess
import sys
import time
from functools import partial
from multiprocessing.connection import wait
from subprocess import PIPE
from types import SimpleNamespace

import pytest

from benchmarks import checks, gpu_check
from benchmarks.bench import Bench
from benchmarks.gpu_check import Part
from benchmarks.runner import ROOT, Report, Runner, Step
from benchmarks.stages import STAGES
from gpuseg._core.options import current_options

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.name != "posix", reason="needs process groups")]
PATIENCE = 120  # seconds after which a wait counts as a deadlock


def code(name, source, **options):
    return Step(name, partial(exec, f"import os, signal, subprocess, sys, threading, time\n{source}", {}), **options)


@pytest.fixture
def report(tmp_path):
    return Report(tmp_path / "new" / "report.md")


def until_written(text, path):
    """Return code that goes on only once `text` is in the file."""
    return f"while {text!r} not in open({str(path)!r}).read(): time.sleep(0.01)"


def test_a_fault_or_a_hang_loses_no_output_and_no_other_step(report):
    steps = [
        code("streams", f"print('half a line', end='')\n{until_written('half a line', report.path)}"),
        code("spoils", "sys.spoilt = True"),
        code("raises", "assert sys.spoilt\nraise RuntimeError('illegal memory access')"),
        code("dies", "assert not hasattr(sys, 'spoilt')\nprint('last words')\nos.kill(os.getpid(), signal.SIGKILL)"),
        code("hangs", "def stuck(): threading.Event().wait()\nstuck()", patience=2),
        code("goes on", "print('≥ all')"),
        Step("differs", bool),
    ]
    assert not gpu_check.run([Part("Faults", 1, steps, fenced=True)], report, 5 * PATIENCE)
    text = report.path.read_text(encoding="utf-8")
    outcomes = ["passed", "passed", "failed", "crashed", "hung", "passed", "failed"]
    for step, outcome in zip(steps, outcomes, strict=True):
        assert f"| {step.name} | {outcome} |" in text
    for kept in ("illegal memory access", "last words", "with status -9", "in stuck", "≥ all"):
        assert kept in text
    assert text.count("```") == 2 and text.endswith("FAILED: raises, dies, hangs, differs.\n")


def test_a_step_that_keeps_printing_ends_at_the_deadline(report):
    with Runner(report) as runner:
        assert runner.run(code("starts", "")) == "passed"
        chatty = code("chatty", "while True: print('.'); time.sleep(0.01)", patience=PATIENCE)
        assert runner.run(chatty, time.monotonic() + 0.5) == "cut short"


def test_steps_without_time_are_listed_and_do_not_pass(report):
    assert gpu_check.main(["--output", str(report.path), "--seconds", "0", "--only", "tests", "--stages", "ops"]) == 0
    text = report.path.read_text(encoding="utf-8")
    assert "Out of time for: machine, tests ops." in text and text.endswith("Incomplete.\n")


@pytest.mark.parametrize("killed", [False, True])
def test_no_process_outlives_the_check(killed, tmp_path):
    """A step's child holds a pipe open, whose end then shows that it has died."""
    os.mkfifo(pipe := tmp_path / "pipe")
    source = f"subprocess.Popen(['sleep', '600'], stdout=open({str(pipe)!r}, 'w')); print('started')"
    script = (
        "import sys, pathlib\nfrom tests.test_gpu_check import Report, Runner, code\n"
        f"with Runner(Report(pathlib.Path({str(tmp_path / 'report.md')!r}))) as runner:\n"
        f"    runner.run(code('parent', {source!r}))\n    sys.stdin.read()"
    )
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    with subprocess.Popen([sys.executable, "-c", script], cwd=ROOT, stdin=PIPE, stdout=PIPE) as check:
        assert any(b"started" in line for line in check.stdout)
        with pytest.raises(BlockingIOError):
            os.read(reader, 1)
        if killed:
            check.kill()
    assert wait([reader], PATIENCE) and os.read(reader, 1) == b""
    os.close(reader)
    assert "started" in (tmp_path / "report.md").read_text()


def test_a_failed_test_is_written_before_the_next_one_crashes(report, tmp_path):
    (tmp_path / "conftest.py").write_text("from tests.conftest import pytest_addoption")
    (tmp_path / "test_good.py").write_text("import pytest\ndef test_a(): pytest.skip('no peer')\ndef test_b(): pass")
    (tmp_path / "test_bad.py").write_text("import os\ndef test_a(): assert 1 + 1 == 3\ndef test_b(): os._exit(7)")
    good, bad = (partial(checks.perform, checks.tests, str(tmp_path / f"test_{name}.py")) for name in ("good", "bad"))
    with Runner(report) as runner:
        assert [runner.run(Step("tests", each)) for each in (good, bad)] == ["passed", "crashed"]
    text = report.path.read_text(encoding="utf-8")
    assert "no peer" in text and "1 passed, 1 skipped" in text and "assert (1 + 1) == 3" in text


@pytest.mark.parametrize(
    ("body", "passes", "said"),
    [
        ('echo "$PYTORCH_NO_CUDA_MEMORY_CACHING $*"', True, "1 --tool memcheck --error-exitcode 1"),
        ("echo '========= Invalid __global__ write'; exit 1", False, "Invalid __global__ write"),
        ("echo '========= Error: Device not supported.' >&2; exit 1", True, "does not support this device"),
        (None, True, "is not on the PATH"),
    ],
)
def test_the_sanitizers_verdict(body, passes, said, tmp_path, monkeypatch, capsys):
    if body:
        (tmp_path / "compute-sanitizer").write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / "compute-sanitizer").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert checks.sanitize(Bench("cpu"), "memcheck") is passes
    assert said in capsys.readouterr().out


def test_the_sanitizer_is_given_every_workload_on_kernels(monkeypatch):
    seen = {}

    def workload(name):
        return SimpleNamespace(calls=lambda device: [lambda: seen.update({name: current_options().backend})])

    monkeypatch.setattr(checks, "import_module", workload)
    checks.kernel_workloads(Bench("cpu"))
    assert "tests.ops.workloads.felzenszwalb" in seen and set(seen.values()) == {"triton"}
    assert len(seen) == len(list(ROOT.glob("tests/ops/workloads/*.py")))


@pytest.mark.parametrize("agrees", [False, True])
def test_one_differing_result_fails_its_step(agrees, monkeypatch):
    monkeypatch.setitem(STAGES, "new", SimpleNamespace(compare=lambda bench: [("a", agrees), ("b", True)]))
    assert checks.results(Bench("cpu"), "new") is agrees


def test_the_profile_lists_the_slowest_first(capsys):
    checks.slowest_kernels(Bench("cpu", quick=True))
    _, large, small = capsys.readouterr().out.split("###")
    assert "481x321" in large and "224x224" in small
    for table in (large, small):
        times = [float(line.split("|")[2].split()[0]) for line in table.splitlines() if "`aten::" in line]
        assert len(times) == checks.SLOWEST and times == sorted(times, reverse=True)


def test_the_plan_reaches_every_test_file():
    given = [ROOT / path for paths in gpu_check.groups_of_tests().values() for path in paths]
    assert [file for file in ROOT.glob("tests/**/test_*.py") if not any(map(file.is_relative_to, given))] == []
