"""No result rests on how a matrix product rounds equal rows or columns."""

from contextlib import nullcontext

import pytest
import torch

import gpuseg
from gpuseg import cluster, sift
from gpuseg.ops.points.duplicates import first_copies
from tests.contracts.hazards import UnevenProducts
from tests.contracts.test_contracts import baseline, every_case
from tests.samples import same_partition, seeded

pytestmark = pytest.mark.ties
every_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["float32", "float64"])
every_width = pytest.mark.parametrize("width", [3, 19])
every_metric = pytest.mark.parametrize("metric", ["euclidean", "cosine"])


@pytest.fixture(params=[UnevenProducts, nullcontext], ids=["uneven", "native"])
def rounding(request):
    with request.param():
        yield


@pytest.fixture
def normal(device):
    return lambda *shape, seed=0: torch.randn(shape, generator=seeded(seed), dtype=torch.float64).to(device)


def test_the_emulation_parts_equal_rows_and_keeps_exact_products(normal):
    rows, columns = 9 * normal(1, 4).expand(6, -1), 9 * normal(4, 50, seed=1)
    with UnevenProducts():
        inexact, exact = rows @ columns, rows.round() @ columns.round()
    assert (inexact != inexact[0]).any()
    torch.testing.assert_close(inexact, rows @ columns, rtol=0, atol=1e-12)
    assert exact.equal(rows.round() @ columns.round())


@every_case
def test_uneven_products_change_nothing(case, device):
    expected = baseline(case, device)
    with UnevenProducts():
        actual = case.run(case.on(device))
    case.assert_same(actual, expected)


def test_first_copies():
    near = 1 + 2**-52
    vectors = torch.tensor([[[near, 0], [1, 0], [0, 1], [near, -0.0], [1, 0], [-1, 0], [0, -1]]], dtype=torch.float64)
    assert first_copies(vectors).tolist() == [[0, 1, 2, 0, 1, 5, 6]]
    assert first_copies(vectors, 1e-9).tolist() == [[0, 0, 2, 0, 0, 5, 6]]
    assert first_copies(torch.zeros(2, 3, 1).double()).tolist() == [[0, 0, 0]] * 2


@every_dtype
@every_width
@every_metric
def test_points_go_to_the_first_of_equal_centres(dtype, width, metric, normal, rounding):
    points, centers = normal(200, width).to(dtype), normal(7, width, seed=1).to(dtype)
    expected = cluster.assign(points, centers, metric=metric)
    assert cluster.assign(points, centers.repeat(5, 1), metric=metric).equal(expected)
    book = cluster.Codebook.from_centers(centers.repeat(5, 1), metric=metric)
    assert book(points).equal(expected) and book.update(points).equal(expected)


@every_dtype
@every_width
@every_metric
@pytest.mark.parametrize("init", ["k-means++", "random", "one place"])
@pytest.mark.parametrize(("distinct", "count"), [(1, 3), (4, 4), (4, 6), (5, 17)])
def test_kmeans_keeps_copies_of_a_point_together(distinct, count, init, dtype, width, metric, normal, rounding):
    points = normal(distinct, width).to(dtype).repeat(50, 1)
    init = normal(1, width, seed=1).expand(count, -1) if init == "one place" else init
    fit = cluster.kmeans(points, count, init=init, metric=metric, tol=0)
    assert same_partition(fit.labels, torch.arange(len(points)) % distinct)
    assert fit.converged and fit.n_iter < 8


@pytest.mark.filterwarnings("ignore:invalid value")  # in idle lanes
def test_kernels_keep_copies_of_a_point_together(normal):
    pytest.importorskip("triton")
    points = normal(4, 19).float().repeat(9, 1)
    with gpuseg.options(backend="triton"):
        fit = cluster.kmeans(points, 6, init=points[:6], tol=0)
    assert fit.converged and fit.labels.tolist() == [0, 1, 2, 3] * 9


@every_width
def test_a_codebook_places_one_centre_on_each_distinct_point(width, normal, rounding):
    points, book = normal(4, width).repeat(50, 1), cluster.Codebook(9, width, device=normal(1).device)
    for _ in range(3):
        assert same_partition(book.update(points), torch.arange(200) % 4)
    assert same_partition(book(points), torch.arange(200) % 4)


@pytest.mark.parametrize("covariance", ["full", "diag", "spherical"])
def test_equal_components_stay_equal_and_the_first_wins(covariance, normal, rounding):
    points = normal(300, 3)
    fit = cluster.gaussian_mixture(points, 2, covariance=covariance)
    twice = fit._replace(weights=fit.weights.repeat(2) / 2, means=fit.means.repeat(2, 1))
    twice = twice._replace(scales=torch.cat([fit.scales] * 2))
    assert twice.assign(points).equal(fit.labels)
    again = cluster.gaussian_mixture(points, 4, covariance=covariance, init=twice, max_iter=5, tol=0)
    assert again.means[:2].equal(again.means[2:]) and again.labels.max() == 1


@every_width
@pytest.mark.parametrize(
    "labels_of",
    [
        lambda points: cluster.gaussian_mixture(points, 9).labels,
        lambda points: cluster.mean_shift(points, 0.1).labels,
        lambda points: cluster.mean_shift(points, 0.1, kernel="gaussian").labels,
        lambda points: cluster.spectral(points, 5).labels,
        lambda points: cluster.divisive(points).cut(5),
        *(lambda points, how=how: cluster.linkage(points, how).cut(5) for how in ("single", "average", "ward")),
    ],
    ids=["mixture", "flat-shift", "gaussian-shift", "spectral", "divisive", "single", "average", "ward"],
)
def test_other_methods_keep_copies_of_a_point_together(labels_of, width, normal, rounding):
    assert same_partition(labels_of(normal(5, width).repeat(20, 1)), torch.arange(100) % 5)


@pytest.mark.parametrize("seed", range(4))
def test_modes_that_share_a_coordinate_are_ordered_by_the_next(seed, normal, rounding):
    blob = 0.1 * normal(30, 2, seed=seed)
    step = blob.new_tensor([0, 10])
    points = torch.cat([blob.roll(7 * n, 0) + n * step for n in range(6)])
    assert cluster.mean_shift(points, 2).labels[::30].tolist() == [5, 4, 3, 2, 1, 0]


@pytest.mark.parametrize("method", ["single", "complete", "average", "ward"])
def test_linkage_merges_copies_in_one_order(method, normal):
    points = normal(12, 19).repeat(5, 1)
    expected = cluster.linkage(points, method).children
    with UnevenProducts():
        assert cluster.linkage(points, method).children.equal(expected)


def test_equal_descriptors_match_by_rule(normal, rounding):
    def described(rows):
        ones = torch.ones_like(rows[:, 0]).float()
        return sift.Keypoints(ones[:, None].repeat(1, 2), ones, ones, ones, rows.float(), ones.bool())

    rows = normal(20, 128)
    near = rows + 0.01 * normal(20, 128, seed=1)
    assert not sift.match(described(near), described(rows.repeat(3, 1)), 1.0).valid.any()
    found = sift.match(described(near.repeat(3, 1)), described(rows), mutual=True)
    assert found.indices.tolist() == [[row, row] for row in range(20)]
