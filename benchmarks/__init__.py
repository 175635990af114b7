"""Benchmarks against peers in the same run, and the GPU check. See docs/benchmarks.md."""

import os

import torch

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is imported
