"""Tests on CUDA, compares CUDA, Triton and CPU results, runs the benchmarks, and writes a results file.

    python -m benchmarks.gpu_check [--output FILE] [--only tests | results | benchmarks]

It installs and downloads nothing. Without a GPU it rehearses the same steps on the CPU, on small inputs.
"""

import argparse
import subprocess
import sys
import time
import traceback
from pathlib import Path

import torch

from benchmarks.bench import Bench
from benchmarks.stages import STAGES

ROOT = Path(__file__).parents[1]
TEST_SECONDS = 360
LAST_START = time.monotonic() + 420  # of a stage's benchmarks, which leaves it a minute of the eight


def run_tests(bench):
    command = [
        sys.executable,
        "-m",
        "pytest",
        "tests",
        "-q",
        "--tb=short",
        "-m",
        "not slow",
        "--skip-missing",
    ]
    tests = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=TEST_SECONDS)
    lines = (tests.stdout + tests.stderr).replace(f"{ROOT}/", "").splitlines()
    shown = lines[-150:] if tests.returncode else [line for line in lines if "SKIPPED" in line or " passed" in line]
    bench.say("\n".join(["\n## Tests\n\n```text", *shown, "```"]))
    return tests.returncode == 0


def compare_results(bench):
    bench.say("\n## Results against PyTorch's on the CPU\n")
    all_agree = True
    for stage in STAGES.values():
        for case, agrees in stage.compare(bench) if hasattr(stage, "compare") else ():
            bench.say(f"- {case}: {'agrees' if agrees else '**DIFFERS**'}")
            all_agree &= agrees
    return all_agree


def run_benchmarks(bench):
    bench.say("\n## Benchmarks")
    for name, stage in STAGES.items():
        if time.monotonic() < LAST_START:
            stage.run(bench)
        else:
            bench.say(f"\nOut of time for `python -m benchmarks {name} --device {bench.device}`.")
    return True  # a missed target is reported, and is no failure


STEPS = {"results": compare_results, "tests": run_tests, "benchmarks": run_benchmarks}


def main():
    on_gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__)
    name = "gpu-check.md" if on_gpu else "rehearsal.md"
    parser.add_argument("--output", type=Path, default=ROOT / "benchmarks" / "results" / name)
    parser.add_argument("--only", choices=STEPS, help="one step, which then has the eight minutes to itself")
    arguments = parser.parse_args()
    output = arguments.output
    output.parent.mkdir(parents=True, exist_ok=True)

    bench, start, failed = Bench("cuda" if on_gpu else "cpu", quick=not on_gpu), time.monotonic(), []
    bench.say("# GPU check\n" if on_gpu else "# Rehearsal of the GPU check: nothing here ran on a GPU\n")
    bench.describe_machine()
    for step in [STEPS[arguments.only]] if arguments.only else STEPS.values():
        try:
            passed = step(bench)
        except Exception:  # time on a GPU is scarce, so the other steps still run
            bench.say(f"\n```text\n{traceback.format_exc()}```")
            passed = False
        failed += [] if passed else [step.__name__]
        output.write_text("\n".join(bench.lines) + "\n", encoding="utf-8")
    bench.say(f"\n{'FAILED: ' + ', '.join(failed) if failed else 'Passed'}, in {time.monotonic() - start:.0f} s.")
    output.write_text("\n".join(bench.lines) + "\n", encoding="utf-8")
    print(f"Written to {output}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
