"""Benchmarks against peers in the same run, and the GPU check. See docs/benchmarks.md."""

import tests.support  # noqa: F401  which, without CUDA, turns on Triton's interpreter
