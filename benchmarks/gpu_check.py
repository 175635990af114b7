"""Checks results and speed on CUDA, the most needed first, and writes a results file as it goes.

    python -m benchmarks.gpu_check [--output FILE] [--only PART...] [--stages NAME...] [--seconds N]

It installs and downloads nothing. Without a GPU it rehearses the same steps on the CPU, on small inputs.
"""

import argparse
import math
import sys
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch

from benchmarks import checks
from benchmarks.bench import Bench
from benchmarks.runner import FAULTS, NOT_STARTED, PASSED, ROOT, Report, Runner, Step
from benchmarks.stages import STAGES

SECONDS = 540  # leaves a minute of the ten for Python's start and the last stop
FIRST_TESTS = ("ops", "segment", "jobs", "contracts")


class Part(NamedTuple):
    title: str
    until: float  # the share of the whole time by which it ends; what it leaves goes to the next
    steps: list[Step]
    fenced: bool = False  # its output is not Markdown


def groups_of_tests():
    """Return the paths of each folder of tests, and of those outside any, which are named "package"."""
    folders = {path.parent.name for path in ROOT.glob("tests/*/test_*.py")}
    loose = {"package": sorted(f"tests/{path.name}" for path in ROOT.glob("tests/test_*.py"))}
    groups = {name: [f"tests/{name}"] for name in sorted(folders)} | loose
    return {name: groups[name] for name in (*FIRST_TESTS, *groups)}


def plan(on_gpu, names=None):
    """Return the parts by name. `names` limits the stages and the groups of tests."""

    def step(name, patience, check, *arguments):
        # Triton's interpreter is silent for minutes.
        return Step(name, partial(checks.perform, check, *arguments), patience if on_gpu else math.inf)

    stages = [stage for stage in STAGES if not names or stage in names]
    groups = {name: paths for name, paths in groups_of_tests().items() if not names or name in names}
    first = [
        step("Felzenszwalb's results", 60, checks.results, "felzenszwalb"),
        step("Felzenszwalb's speed", 40, checks.speed),
        step("files to files", 90, checks.job),
        step("profile", 40, checks.slowest_kernels),
    ]
    results = [step(f"results {stage}", 60, checks.results, stage) for stage in stages if stage != "felzenszwalb"]
    sanitizer = [step(tool, 60, checks.sanitize, tool) for tool in ("memcheck", "racecheck")]
    tests = [step(f"tests {name}", 120, checks.tests, *paths) for name, paths in groups.items()]
    benchmarks = [step(f"benchmarks {stage}", 90, checks.benchmark, stage) for stage in stages]
    return {
        "first": Part("Felzenszwalb and the job", 0.4, first),
        "results": Part("Results against PyTorch's on the CPU", 0.5, results),
        "sanitizer": Part("The kernels under compute-sanitizer", 0.65, sanitizer, fenced=True),
        "tests": Part("Tests", 0.88, tests, fenced=True),
        "benchmarks": Part("Benchmarks", 1, benchmarks),
    }


def run(parts, report, seconds):
    """Run the parts within `seconds`, and say whether no step failed."""
    start, outcomes = time.monotonic(), {}
    for part in parts:
        report.say(f"\n## {part.title}\n" + "\n```text" * part.fenced)
        with Runner(report) as runner:  # a new process, as the profiler and tests leave their marks on one
            for step in part.steps:
                outcome = runner.run(step, start + seconds * part.until / parts[-1].until)
                outcomes[step.name] = outcome, time.monotonic() - start
        report.write("```\n" * part.fenced)

    report.say("\n## Steps\n\n| Step | Outcome | Ended at |\n| --- | --- | --- |")
    for name, (outcome, ended) in outcomes.items():
        report.say(f"| {name} | {outcome} | {'' if outcome == NOT_STARTED else f'{ended:.0f} s'} |")
    failed = [name for name, (outcome, _) in outcomes.items() if outcome in FAULTS]
    left = [name for name, (outcome, _) in outcomes.items() if outcome not in (PASSED, *FAULTS)]
    if left:
        report.say(f"\nOut of time for: {', '.join(left)}. `--only` and `--stages` give them a run of their own.")
    report.say(f"\nFAILED: {', '.join(failed)}." if failed else "\nIncomplete." if left else "\nPassed.")
    return not failed


def main(command_line=None):
    on_gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__)
    name = "gpu-check.md" if on_gpu else "rehearsal.md"
    parser.add_argument("--output", type=Path, default=ROOT / "benchmarks" / "results" / name)
    parser.add_argument("--only", nargs="+", choices=plan(on_gpu), help="parts, which then have all the time")
    names = sorted({*STAGES, *groups_of_tests()})
    parser.add_argument("--stages", nargs="+", choices=names, metavar="NAME", help=f"of {', '.join(names)}")
    parser.add_argument("--seconds", type=float, default=SECONDS, help="for the whole check")
    arguments = parser.parse_args(command_line)

    parts = plan(on_gpu, arguments.stages)
    chosen = [part for name, part in parts.items() if name in (arguments.only or parts)]
    report = Report(arguments.output)
    report.say("# GPU check" if on_gpu else "# Rehearsal of the GPU check: nothing here ran on a GPU")
    machine = Step("machine", partial(checks.perform, Bench.describe_machine))
    chosen[0].steps.insert(0, machine)
    passed = run(chosen, report, arguments.seconds)
    print(f"Written to {arguments.output}")
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
