"""k-means and Gaussian mixtures against scikit-learn."""

import re
import statistics
import subprocess
import sys
import warnings
from functools import partial
from itertools import islice
from pathlib import Path

import torch

import gpuseg
from gpuseg.cluster import Codebook, assign, gaussian_mixture, kmeans
from gpuseg.ops.points import centers as updates
from gpuseg.ops.points import nearest
from tests.support import data
from tests.support.counters import count, kernel_path

STATUS = Path("/proc/self/status")


def pixels(bench, batch=1):
    """(batch, N, 3) colours from 0 to 1: a photograph's 154,401, or a fortieth of them in a quick run."""
    return (data.photographs(batch).flatten(2).mT[:, :: 40 if bench.quick else 1] / 255).contiguous()


def sklearn_kmeans(points, n_clusters, **options):
    from sklearn.cluster import KMeans

    return KMeans(n_clusters, n_init=1, **options).fit(points.numpy())


def faiss_kmeans(points, start, iterations):
    """Train on every point, as the others do, and label them."""
    import faiss

    model = faiss.Kmeans(points.shape[1], len(start), niter=iterations, max_points_per_centroid=len(points))
    model.cp.min_points_per_centroid = 1  # or it warns in a quick run
    model.train(points.numpy(), init_centroids=start.numpy())
    return model.assign(points.numpy())


def sklearn_mixture(points, n_components, covariance, **options):
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.mixture import GaussianMixture

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return GaussianMixture(n_components, covariance_type=covariance, random_state=0, **options).fit(points.numpy())


def kmeans_speed(bench):
    colours = pixels(bench)[0]
    wide = torch.randn(1000 if bench.quick else 20_000, 384, generator=torch.Generator().manual_seed(0))
    for name, points, clusters, iterations, target in [
        (f"{len(colours):,} pixels", colours, 16, 20, 0.8),
        (f"{len(wide):,} points of 384 features", wide, 256, 5, None),
    ]:
        start, fixed = kmeans(points, clusters, init="random", max_iter=0).centers, {"max_iter": iterations, "tol": 0}
        ours = partial(kmeans, points.to(bench.device), clusters, init=start.to(bench.device), **fixed)
        setting, repeats = f"{name}, K={clusters}, {iterations} iterations", 9 if target else 5
        if bench.has("sklearn", case := f"{setting}, scikit-learn"):
            theirs = partial(sklearn_kmeans, points, clusters, init=start.numpy(), **fixed)
            bench.versus(case, ours, theirs, at_least=target, repeats=repeats)
        if bench.has("faiss", case := f"{setting}, faiss"):
            bench.versus(case, ours, partial(faiss_kmeans, points, start, iterations), repeats=3)
    if bench.has("sklearn", case := f"{len(colours):,} pixels, K=16, k-means++ and 20 iterations, scikit-learn"):
        ours = partial(kmeans, colours.to(bench.device), 16, max_iter=20, tol=0)
        theirs = partial(sklearn_kmeans, colours, 16, max_iter=20, tol=0, random_state=0)
        bench.versus(case, ours, theirs, at_least=0.8, repeats=5)


def kmeans_quality(bench):
    points, seeds = pixels(bench, 2 if bench.quick else 8)[:, ::10].contiguous(), range(1 if bench.quick else 5)
    if bench.has("sklearn", case := "Inertia over scikit-learn's, each from its own start, K=16"):
        ours = sum(kmeans(points.to(bench.device), 16, seed=seed).inertia.cpu() for seed in seeds)
        theirs = [sum(sklearn_kmeans(item, 16, random_state=seed).inertia_ for seed in seeds) for item in points]
        ratios = 100 * ours / torch.tensor(theirs)
        detail = f"{len(points)} photographs, {len(seeds)} seeds; {ratios.min():.1f}% to {ratios.max():.1f}%"
        bench.row(f"{case}: excess", float(ratios.mean()) - 100, "%", at_most=2, detail=detail)


def mixture_speed(bench):
    points = pixels(bench)[0]
    for covariance in ("full", "diag", "spherical"):
        case = f"Mixture of 5, {covariance}, {len(points):,} pixels, 20 iterations, scikit-learn"
        if bench.has("sklearn", case):
            ours = partial(gaussian_mixture, points.to(bench.device), 5, covariance=covariance, max_iter=20, tol=0)
            theirs = partial(sklearn_mixture, points, 5, covariance, max_iter=20, tol=0)
            bench.versus(case, ours, theirs, at_least=3, repeats=1 if covariance == "full" else 3)


def counts(bench):
    """A batch takes as many iterations as its slowest item, so one item is measured by the mean over the eight."""
    points = pixels(bench, 8)[:, ::10].to(bench.device)
    for name, fit, size in [("k-means, K=16", kmeans, 16), ("Mixture of 5", gaussian_mixture, 5)]:
        eight = count(partial(fit, points, size), bench.device)
        alone = [count(partial(fit, item, size), bench.device).operations for item in points[: 2 if bench.quick else 8]]
        detail = f"{eight.operations:,} with {eight.waits} host waits; alone {min(alone):,} to {max(alone):,}"
        ratio = eight.operations / statistics.mean(alone)
        bench.row(f"{name}: operations for a batch of 8 over one", ratio, "x", at_most=2, detail=detail)


def kernel_steps(points, clusters):
    """Yield the name and a call of each step that has kernels."""
    centers, weights = points[:, :clusters].double(), torch.ones_like(points[..., 0])
    columns = nearest.as_columns(points, torch.zeros_like(points[:, :1]), points.dtype)
    rows, labels = nearest.score_rows(centers).float(), torch.empty_like(weights, dtype=torch.int64)
    _, sums = updates.label_and_sum(rows, columns, weights, labels)
    no = torch.zeros_like(labels[:, 0], dtype=torch.bool)
    state = updates.Progress(centers, rows, no.long(), no, ~no, no)
    yield "nearest centres", partial(nearest.nearest_columns, rows, columns, labels)
    yield "nearest centres and sums", partial(updates.label_and_sum, rows, columns, weights, labels)
    yield "sums alone", partial(updates.sum_columns, columns, weights, labels, clusters)
    yield "moving the centres", partial(updates.move_centers, sums, state, None, None, no.double(), 100)
    if points.shape[2] < nearest.WIDE:
        yield "k-means++ trials", partial(nearest.trial_costs, rows[:, :4].clone(), columns, weights, weights, weights)


def kernel_counts(bench):
    if not bench.has("triton", "k-means, kernel path"):
        return
    cases = [("Pixels", pixels(bench)[:, :: 1 if bench.quick else 10], 16)]
    if not bench.quick:
        wide = torch.randn(1, 8192, 384, generator=torch.Generator().manual_seed(0))
        cases += [("384 features", wide, 256), ("384 features", wide, 1024)]
    for name, points, clusters in cases:
        points = points.to(bench.device)
        for step, call in islice(kernel_steps(points, clusters), 1 if clusters > 256 else None):
            plain, fused = (count(call, bench.device, kernels=kernels) for kernels in (False, True))
            launches, moved = plain.launches / fused.launches, plain.moved_bytes / fused.moved_bytes
            detail = f"{plain.launches} launches over {fused.launches}; {moved:.1f}x the bytes"
            case = f"{name}, K={clusters}, {step}: PyTorch over kernels, the better of launches and bytes"
            bench.row(case, max(launches, moved), "x", at_least=3, detail=detail)

    points, iterations = cases[0][1].to(bench.device), 4 if bench.quick else 20
    for start, init in [("given centres", points[:, :: points.shape[1] // 16][:, :16]), ("k-means++", "k-means++")]:
        fit = partial(kmeans, points, 16, init=init, max_iter=iterations, tol=0)
        for path, kernels in [("PyTorch", False), ("kernel", True)]:
            counted = count(fit, bench.device, kernels=kernels)
            detail = f"{counted.waits} host waits; {counted.moved_bytes / points.shape[1]:,.0f} bytes moved a point"
            bench.row(
                f"Pixels, {start} and {iterations} iterations, {path} path: launches", counted.launches, detail=detail
            )


def resident_bytes(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+) kB", STATUS.read_text())[1])


def peak_bytes(length, device):
    """Return the most memory that k-means holds beyond its input. On the CPU this needs a process of its own."""
    points = torch.rand(length, 3, generator=torch.Generator().manual_seed(0)).to(device)
    if on_gpu := points.is_cuda:
        torch.cuda.reset_peak_memory_stats(device)
    before = torch.cuda.memory_allocated(device) if on_gpu else resident_bytes("VmRSS")
    kmeans(points, 256, init="random", max_iter=1)
    return (torch.cuda.max_memory_allocated(device) if on_gpu else resident_bytes("VmHWM")) - before


def memory(bench):
    length = 20_000 if bench.quick else 10_000_000
    case = f"k-means, {length:,} points, K=256, one iteration: peak memory beyond the input"
    if bench.device.type == "cuda":
        bench.row(case, peak_bytes(length, bench.device) / 1e9, " GB", at_most=2, detail="allocated on the device")
    elif STATUS.exists():
        script = f"from benchmarks.kmeans import peak_bytes; print(peak_bytes({length}, 'cpu'))"
        peak = int(subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parents[1]))
        bench.row(case, peak / 1e9, " GB", at_most=2, detail="resident, in a new process")
    else:
        bench.say(f"| {case} | not run | | needs Linux |")


def run(bench):
    bench.table("k-means and mixtures")
    kmeans_speed(bench)
    kmeans_quality(bench)
    mixture_speed(bench)
    counts(bench)
    kernel_counts(bench)
    memory(bench)


def compare(bench):
    """Yield each case's name, and whether the device's back ends both gave the CPU's result up to rounding."""
    on_gpu = bench.device.type == "cuda"
    points = pixels(bench, 4)[:, ::4] if on_gpu else pixels(bench, 2)[:, :: 8 if bench.quick else 320]
    centers = points[:, :: points.shape[1] // 8][:, :8]

    def streamed(points, centers):
        book = Codebook.from_centers(centers[0])
        book.update(points)
        return book.centers

    def widened(points, width):
        """The colours' cosines at many frequencies stand in for deep features."""
        frequencies = torch.randn(3, width, generator=torch.Generator().manual_seed(0)).to(points.device)
        return (points[:, ::4] @ frequencies).cos()

    def widened_inertia(width, clusters, points, _):
        return kmeans(widened(points, width), clusters, init="random", max_iter=3).inertia

    for name, function in [
        ("k-means from given centres", lambda x, start: kmeans(x, 8, init=start, max_iter=10, tol=0).inertia),
        ("k-means++, cosine", lambda x, _: kmeans(x, 8, metric="cosine", n_init=2, max_iter=10).inertia),
        ("k-means, 12 features", partial(widened_inertia, 12, 200 if on_gpu else 9)),
        ("k-means, 100 features", partial(widened_inertia, 100, 70 if on_gpu else 5)),
        ("assign", lambda x, start: assign(x, start).double().mean(1)),
        ("Gaussian mixture", lambda x, start: gaussian_mixture(x, 8, init=start, max_iter=10, tol=0).log_likelihood),
        ("Codebook", streamed),
    ]:
        on_device = partial(function, points.to(bench.device), centers.to(bench.device))
        with gpuseg.options(backend="torch"):
            expected, plain = function(points, centers), on_device()
        with kernel_path(bench.device):  # several times, since a race need not show at once
            fused = [on_device() for _ in range(5 if on_gpu else 1)]
        is_close = all(torch.allclose(result.cpu(), expected, rtol=1e-2) for result in (plain, fused[0]))
        yield name, is_close and all(result.equal(fused[0]) for result in fused)
