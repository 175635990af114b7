"""Runs the benchmarks and prints them as Markdown: python -m benchmarks [STAGE...]."""

import argparse

from benchmarks.bench import Bench
from benchmarks.stages import STAGES

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=f"of {', '.join(STAGES)}; all by default")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--quick", action="store_true", help="small inputs, to see that everything runs")
    arguments = parser.parse_args()
    if unknown := set(arguments.stages) - set(STAGES):
        parser.error(f"no such stage: {', '.join(sorted(unknown))}")

    bench = Bench(arguments.device, arguments.quick)
    bench.describe_machine()
    for name in arguments.stages or STAGES:
        STAGES[name].run(bench)
