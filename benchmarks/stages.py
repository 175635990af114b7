"""The stages that have benchmarks.

Each module has `run(bench)`, which prints its tables. Those of one stage also have `compare(bench)`, which yields
(case, agrees) for results on the device against those on the CPU.
"""

from importlib import import_module

NAMES = [
    "throughput",
    "overview",
    "felzenszwalb",
    "features",
    "kmeans",
    "linkage",
    "mean_shift",
    "spectral",
    "slic",
    "superpixels",
    "hierarchy",
    "regions",
    "metrics",
    "sift",
    "matching",
    "background",
    "shots",
    "motion",
    "min_cut",
    "grabcut",
    "jobs",
]
STAGES = {name: import_module(f"benchmarks.{name}") for name in NAMES}
