import numpy as np
import pytest
import torch
from scipy.sparse import coo_array, csgraph

from gpuseg import graph
from tests import sequential
from tests.samples import random_graph, same_partition, seeded
from tests.support.counters import Counter

NO_EDGES = torch.zeros(2, 0, dtype=torch.int64)


def test_components_by_hand():
    assert graph.connected_components(torch.tensor([[4, 1, 3], [1, 1, 0]]), 5).tolist() == [0, 1, 2, 0, 1]
    assert graph.connected_components(NO_EDGES, 2).tolist() == [0, 1]
    assert graph.connected_components(NO_EDGES, 0).tolist() == []


def test_components_equal_scipys(device):
    for seed in range(60):
        edge_index, _, nodes = random_graph(seed, max_nodes=500)
        u, v = edge_index = edge_index[:, :: 1 + seed % 5]
        expected = csgraph.connected_components(coo_array((np.ones(len(u)), (u, v)), (nodes, nodes)))[1]
        assert same_partition(graph.connected_components(edge_index.to(device), nodes), expected)


def test_a_long_shuffled_path_takes_few_rounds():
    order = torch.randperm(100_000, generator=seeded(0))
    edge_index = torch.stack([order[:-1], order[1:]])[:, torch.randperm(99_999, generator=seeded(1))]
    with Counter() as counter:
        assert graph.connected_components(edge_index, 100_000).max() == 0
    assert counter.counts.waits < 100


def test_forest_by_hand():
    edge_index = torch.tensor([[0, 0, 1, 1, 2], [0, 1, 0, 2, 0]])  # a loop, a tied parallel pair, a triangle
    in_forest = graph.spanning_forest(edge_index, torch.tensor([0, 2, 2, 3, -1.0]), 4)
    assert in_forest.tolist() == [False, True, False, False, True]
    assert graph.spanning_forest(NO_EDGES, torch.zeros(0), 3).shape == (0,)


@pytest.mark.parametrize("shift", [0, -4])
def test_forest_equals_kruskals(shift, device):
    for seed in range(60):
        edge_index, weights, nodes = random_graph(seed, max_nodes=500)
        in_forest = graph.spanning_forest(edge_index.to(device), weights.to(device) + shift, nodes)
        assert in_forest.cpu().equal(sequential.kruskal(edge_index, weights + shift, nodes))


def test_forest_of_a_large_grid_weighs_as_scipys():
    edge_index, weights, nodes = graph.from_pixels(torch.rand(200, 200, generator=seeded(0)))
    weights = weights.double() + 1
    expected = csgraph.minimum_spanning_tree(coo_array((weights, tuple(edge_index)), (nodes, nodes))).sum()
    assert weights[graph.spanning_forest(edge_index, weights, nodes)].sum().item() == pytest.approx(expected, 1e-12)


@pytest.mark.parametrize(
    "weights",
    [
        torch.tensor([1 + 1e-12, 1], dtype=torch.float64),
        torch.tensor([2**60 + 1, 2**60]),
        torch.tensor([2**63 + 1, 1], dtype=torch.uint64),
    ],
)
def test_forest_sees_differences_that_float32_cannot(weights):
    assert graph.spanning_forest(torch.tensor([[0, 0], [1, 1]]), weights, 2).tolist() == [False, True]
