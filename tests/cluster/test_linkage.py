"""Linkage of all pairs of points."""

from functools import partial
from unittest import mock

import numpy as np
import pytest
import torch

from gpuseg.cluster import linkage
from gpuseg.cluster._linkage import matrix_rounds
from tests.samples import same_partition, seeded
from tests.sequential_linkage import Definition, edges_of, merges_of
from tests.support.counters import count

METHODS = ["single", "complete", "average", "centroid", "ward"]
every_method = pytest.mark.parametrize("method", METHODS)


@pytest.fixture
def hierarchy():
    return pytest.importorskip("scipy.cluster.hierarchy")


def cloud(*shape, seed=0):
    return torch.randn(shape, generator=seeded(seed), dtype=torch.float64)


def all_pairs(points):
    return edges_of(torch.triu_indices(len(points), len(points), 1), points)


def assert_same_matrix(ours, theirs, rtol=1e-9):
    np.testing.assert_array_equal(ours[:, [0, 1, 3]], theirs[:, [0, 1, 3]])
    np.testing.assert_allclose(ours[:, 2], theirs[:, 2], rtol=rtol)


@pytest.mark.parametrize(
    ("method", "last"), [("single", 4), ("complete", 7), ("average", 5.5), ("centroid", 5.5), ("ward", 5.5 * 2**0.5)]
)
def test_four_points_by_hand(method, last, device):
    tree = linkage(torch.tensor([[5.0], [0], [7], [1]], device=device), method)
    assert tree.children.tolist() == [[1, 3], [0, 2], [4, 5]]
    assert tree.heights.tolist() == pytest.approx([1, 2, last])
    assert tree.sizes.tolist() == [2, 2, 4]


@every_method
@pytest.mark.parametrize(("size", "features"), [(2, 1), (3, 2), (60, 1), (400, 3), (120, 60)])
def test_equals_scipy(method, size, features, hierarchy, device):
    points = cloud(size, features, seed=size)
    assert_same_matrix(linkage(points.to(device), method).to_scipy(), hierarchy.linkage(points.numpy(), method))


@every_method
def test_a_batch_in_small_blocks_with_points_left_out_equals_scipy(method, hierarchy, device, monkeypatch):
    monkeypatch.setattr(matrix_rounds, "block_bytes", lambda *_, **__: 1)
    valid = torch.rand(5, 120, generator=seeded(1)) < torch.tensor([1, 0.6, 0.1, 0, 0])[:, None]
    valid[3, 7] = True
    points = cloud(5, 120, 2).masked_fill(~valid[..., None], torch.nan)
    matrices = linkage(points.to(device), method, valid=valid.to(device)).to_scipy()
    for item in range(3):
        assert_same_matrix(matrices[item], hierarchy.linkage(points[item, valid[item]].numpy(), method))
    assert matrices[3].shape == matrices[4].shape == (0, 4)


@every_method
def test_cosine_and_precomputed_equal_scipy(method, hierarchy, device):
    points = cloud(70, 4)
    unit = (points / points.norm(dim=1, keepdim=True)).numpy()
    expected = hierarchy.linkage(unit, method, "euclidean" if method in ("centroid", "ward") else "cosine")
    assert_same_matrix(linkage(points.to(device), method, metric="cosine").to_scipy(), expected)

    matrix, valid = torch.cdist(points, points).fill_diagonal_(0.04), torch.arange(70) > 0
    matrix[0] = matrix[:, 0] = torch.nan
    tree = linkage(matrix.to(device), method, metric="precomputed", valid=valid.to(device))
    assert_same_matrix(tree.to_scipy(), hierarchy.linkage(points[1:].numpy(), method))


@every_method
@pytest.mark.parametrize(
    "change", [lambda x: x.float() + 1e4, lambda x: x * 1e14, lambda x: x * 1e-30, torch.Tensor.half]
)
def test_far_large_small_and_half_precision_points(method, change, hierarchy, device):
    points = change(cloud(40, 3))
    tree = linkage(points.to(device), method)
    assert tree.heights.dtype == torch.promote_types(points.dtype, torch.float32)
    assert_same_matrix(tree.to_scipy(), hierarchy.linkage(points.double().numpy(), method), rtol=1e-6)


@every_method
def test_weights_follow_the_definition(method, device):
    points, mass = cloud(24, 2), cloud(24, seed=1).exp()
    ours = merges_of(linkage(points.to(device), method, weights=mass.to(device)))
    expected = Definition(method, points, all_pairs(points), mass).agglomerate()
    assert [pair for pair, _ in ours] == [pair for pair, _ in expected]
    assert dict(ours) == pytest.approx(dict(expected))


@pytest.mark.parametrize("method", ["average", "ward"])
def test_points_of_no_weight_join_a_cluster(method, device):
    points = torch.tensor([[0.0], [1], [2.5], [10], [11], [13]], device=device)
    for weights in ([1.0, 0, 0, 1, 1, 0], [0.0] * 6):
        tree = linkage(points, method, weights=torch.tensor(weights, device=device))
        assert tree.heights.isfinite().all()
        assert tree.cut(2).tolist() == [0, 0, 0, 1, 1, 1]


@every_method
@pytest.mark.parametrize("seed", range(3))
def test_with_ties_every_merge_is_of_two_closest_clusters(method, seed, device):
    points = torch.randint(4, (26, 2), generator=seeded(seed)).double()
    merges = merges_of(linkage(points.to(device), method))
    assert len(merges) == 25
    assert method == "centroid" or sorted(dict(merges).values()) == list(dict(merges).values())
    for (_, height), (distance, least) in zip(
        merges, Definition(method, points, all_pairs(points)).replay(merges), strict=True
    ):
        assert height == pytest.approx(distance, abs=1e-7)
        assert distance == pytest.approx(least, abs=1e-7)


@every_method
def test_identical_points_take_no_more_rounds_than_random_ones(method, device):
    random = cloud(150, 3).to(device)
    budget = count(partial(linkage, random, method), device).waits
    for points in (random[:1].repeat(150, 1), random[:3].repeat(50, 1)):
        assert count(partial(linkage, points, method), device).waits <= 1.25 * budget
        assert linkage(points, method).cut(7).max() == 6


@pytest.mark.parametrize("method", ["average", "centroid"])
def test_a_round_waits_once(method, device):
    points, merge = cloud(300, 3).to(device), matrix_rounds._ClusterMatrix.merge
    with mock.patch.object(matrix_rounds._ClusterMatrix, "merge", autospec=True, side_effect=merge) as rounds:
        waits = count(partial(linkage, points, method), device).waits
    assert rounds.call_count > 15
    assert waits <= rounds.call_count + 15  # the others check the input and put the tree in order


@pytest.mark.parametrize("method", ["single", "average", "centroid"])
def test_a_batch_of_eight_takes_at_most_twice_the_operations(method, device):
    points = cloud(8, 100, 3).to(device)
    one, eight = (count(partial(linkage, part, method), device).operations for part in (points[0], points))
    assert eight <= 2 * one


@pytest.mark.parametrize(
    ("name", "method"),
    [
        *((name, "single") for name in ("atom", "chainlink", "hepta", "lsun", "target", "wingnut")),
        *(("hepta", method) for method in METHODS[1:]),
        ("tetra", "centroid"),
        ("twodiamonds", "ward"),
    ],
)
def test_fcps_sets_are_recovered(name, method, data, device):
    points, truth = (np.loadtxt(data / "points" / "fcps" / f"{name}.{part}.gz") for part in ("data", "labels0"))
    labels = linkage(torch.from_numpy(points).to(device), method).cut(int(truth.max())).cpu()
    assert same_partition(labels, truth)


@every_method
@pytest.mark.parametrize("size", [0, 1])
def test_no_point_or_one(method, size, device):
    tree = linkage(torch.zeros(size, 2, device=device), method)
    assert tree.children.shape == (0, 2)
    assert tree.cut(3).tolist() == [0] * size


def test_a_problem_too_large_is_refused_and_pointed_to_the_graph_form(device):
    with pytest.raises(ValueError, match=r"2,000,000 points needs about .* GiB.*pass edge_index"):
        linkage(torch.zeros(2_000_000, 1, device=device))
    with pytest.raises(ValueError, match="pass edge_index"):
        linkage(torch.zeros((), device=device).expand(2_000_000, 2_000_000), metric="precomputed")


@pytest.mark.parametrize(
    ("points", "options", "message"),
    [
        (torch.ones(3, 2), {"method": "median"}, "method must be one of"),
        (torch.ones(3, 2), {"method": "pair_average"}, "pass edge_index"),
        (torch.ones(3, 2), {"tolerance": 0.1}, "pass edge_index"),
        (torch.ones(3, 2), {"k": 3}, "k goes with"),
        (torch.ones(3, 2), {"num_nodes": 3}, "num_nodes goes with"),
        (torch.full((3, 2), torch.nan), {}, "finite"),
        (torch.ones(3, 2), {"metric": "precomputed"}, r"\(N, N\)"),
        (torch.ones(3), {"metric": "precomputed"}, "condensed"),
        (torch.ones(3, 3).triu(), {"metric": "precomputed"}, "symmetric"),
        (-torch.ones(3, 3), {"metric": "precomputed"}, "dissimilarities"),
        (torch.full((3, 3), torch.nan), {"metric": "precomputed"}, "nan"),
    ],
)
def test_bad_input(points, options, message):
    with pytest.raises(ValueError, match=message):
        linkage(points, **options)
