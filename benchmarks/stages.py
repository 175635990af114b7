"""The stages that have benchmarks.

Each module has `run(bench)`, which prints its tables, and `compare(bench)`, which yields (case, agrees)
for results on the device against those on the CPU.
"""

from benchmarks import features, felzenszwalb, kmeans, linkage, mean_shift

STAGES = {
    stage.__name__.removeprefix("benchmarks."): stage for stage in (felzenszwalb, features, kmeans, linkage, mean_shift)
}
