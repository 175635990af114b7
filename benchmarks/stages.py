"""The stages that have benchmarks.

Each module has `run(bench)`, which prints its tables, and `compare(bench)`, which yields (case, agrees)
for results on the device against those on the CPU.
"""

from benchmarks import felzenszwalb

STAGES = {"felzenszwalb": felzenszwalb}
