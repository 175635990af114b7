import numpy as np
import pytest
import torch

from gpuseg.cluster import Dendrogram, linkage
from gpuseg.ops.reduce.numbering import renumber
from tests.samples import same_partition, seeded


@pytest.fixture
def forest(device):
    """Points 0, 4 and 5 form a tree whose top is lower than its base, 1 and 3 another; 2 is not valid; 6 is alone."""
    children = torch.tensor([[9, 0], [-1, -1], [5, 4], [1, 3]], device=device)
    heights = torch.tensor([1.0, torch.nan, 3, 2], device=device)
    return Dendrogram.from_merges(children, heights, torch.arange(7, device=device) != 2)


def test_rows_are_sorted_by_the_greatest_height_under_them(forest):
    assert forest.children.tolist() == [[1, 3], [4, 5], [0, 8]] + [[-1, -1]] * 3
    assert forest.heights.tolist() == [2, 3, 1] + [torch.inf] * 3
    assert forest.sizes.tolist() == [2, 2, 3, 0, 0, 0]


def test_a_count_is_clamped_between_trees_and_points(forest):
    assert forest.cut(1).tolist() == forest.cut(3).tolist() == [0, 1, -1, 1, 0, 0, 2]
    assert forest.cut(4).tolist() == [0, 1, -1, 1, 2, 2, 3]
    assert forest.cut(6).tolist() == forest.cut(10**30).tolist() == [0, 1, -1, 2, 3, 4, 5]


def test_a_distance_is_compared_with_the_greatest_height_in_a_subtree(forest):
    assert forest.cut(distance=1.5).tolist() == [0, 1, -1, 2, 3, 4, 5]
    assert forest.cut(distance=2).tolist() == [0, 1, -1, 1, 2, 3, 4]
    assert forest.cut(distance=3).equal(forest.cut(1))
    assert forest.cut(distance=1e300).equal(forest.cut(1))


def test_scipy_gets_the_valid_points_with_trees_joined_at_infinity(forest):
    expected = [[1, 2, 2, 2], [3, 4, 3, 2], [0, 7, 1, 3], [5, 6, np.inf, 3], [8, 9, np.inf, 6]]
    assert forest.to_scipy().tolist() == expected
    assert pytest.importorskip("scipy.cluster.hierarchy").is_valid_linkage(forest.to_scipy())


@pytest.mark.parametrize("method", ["single", "centroid"])
def test_cuts_equal_scipys(method, device):
    hierarchy = pytest.importorskip("scipy.cluster.hierarchy")
    points = torch.rand(150, 3, generator=seeded(0), dtype=torch.float64)
    tree, matrix = linkage(points.to(device), method), hierarchy.linkage(points.numpy(), method)
    assert hierarchy.is_monotonic(matrix) == (method == "single")
    for distance in np.linspace(0, 0.6, 25):
        assert same_partition(tree.cut(distance=distance), hierarchy.fcluster(matrix, distance, "distance"))


def test_tied_heights_give_exactly_n_nested_clusters_numbered_by_first_point(device):
    tree = linkage(torch.randint(3, (4, 30, 2), generator=seeded(0)).to(device))
    coarser = tree.cut(1)
    for n in range(2, 31):
        labels = tree.cut(n)
        assert labels.amax(1).tolist() == [n - 1] * 4
        assert labels.equal(renumber(labels))
        assert labels.equal(renumber(labels * 30 + coarser))
        coarser = labels


def test_a_chain_as_deep_as_it_is_long(device):
    row = torch.arange(4999, device=device)
    children = torch.stack([row + 1, (row + 4999) * (row > 0)], dim=1)
    tree = Dendrogram.from_merges(children, 1 / (row + 1), torch.ones(5000, dtype=torch.bool, device=device))
    assert tree.sizes.equal(row + 2)
    assert tree.cut(3).tolist() == [0] * 4998 + [1, 2]
    assert tree.cut(distance=0.9).max() == 4999


@pytest.mark.parametrize(
    ("options", "message"),
    [({}, "neither"), ({"n_clusters": 2, "distance": 1}, "both"), ({"n_clusters": 0}, "at least 1")],
)
def test_bad_cuts(forest, options, message):
    with pytest.raises(ValueError, match=message):
        forest.cut(**options)
