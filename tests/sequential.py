"""The published algorithms, one edge at a time: the oracles that the parallel ones must equal."""

import itertools

import numpy as np
import torch


class UnionFind:
    def __init__(self, count):
        self.parent, self.size = list(range(count)), [1] * count

    def find(self, node):
        while self.parent[node] != node:
            self.parent[node] = self.parent[self.parent[node]]
            node = self.parent[node]
        return node

    def join(self, a, b):
        self.parent[b] = a
        self.size[a] += self.size[b]

    def labels(self):
        numbers = {}
        return torch.tensor(
            [numbers.setdefault(self.find(node), len(numbers)) for node in range(len(self.parent))],
            dtype=torch.int64,
        )


def _in_order(edge_index, weights):
    weights = weights.cpu().numpy()
    order = np.argsort(weights, kind="stable")
    return list(zip(order, *edge_index.cpu().numpy()[:, order].tolist(), weights[order], strict=True))


def felzenszwalb(edge_index, weights, num_nodes, k, min_size=1):
    edges, sets, k = _in_order(edge_index, weights.float()), UnionFind(num_nodes), np.float32(k)
    limit = [k] * num_nodes
    for _, u, v, weight in edges:
        a, b = sets.find(u), sets.find(v)
        if a != b and weight <= limit[a] and weight <= limit[b]:
            sets.join(a, b)
            limit[a] = weight + k / np.float32(sets.size[a])
    for _, u, v, _ in edges:
        a, b = sets.find(u), sets.find(v)
        if a != b and min(sets.size[a], sets.size[b]) < min_size:
            sets.join(a, b)
    return sets.labels()


def kruskal(edge_index, weights, num_nodes):
    sets, in_forest = UnionFind(num_nodes), torch.zeros(len(weights), dtype=torch.bool)
    for edge, u, v, _ in _in_order(edge_index, weights):
        if (a := sets.find(u)) != (b := sets.find(v)):
            sets.join(a, b)
            in_forest[edge] = True
    return in_forest


IMAGE_OFFSETS = [(0, 1), (1, 0), (1, 1), (-1, 1)]
VOLUME_OFFSETS = [
    *[(0, 0, 1), (0, 1, 0), (1, 0, 0)],
    *[(0, 1, -1), (0, 1, 1), (1, -1, 0), (1, 0, -1), (1, 0, 1), (1, 1, 0)],
    *[(1, -1, -1), (1, -1, 1), (1, 1, -1), (1, 1, 1)],
]


def pixel_graph(pixels, connectivity, mask=None):
    """The graph of one (C, *size) array in 8-bit units, with Euclidean weights computed in float64."""
    size = pixels.shape[1:]
    offsets = (IMAGE_OFFSETS if len(size) == 2 else VOLUME_OFFSETS)[: connectivity // 2]
    number = np.arange(np.prod(size)).reshape(size)
    ends = []
    for offset, here in itertools.product(offsets, np.ndindex(size)):
        there = tuple(np.add(here, offset))
        on_grid = all(0 <= place < length for place, length in zip(there, size, strict=True))
        if on_grid and (mask is None or (mask[here] and mask[there])):
            ends.append(sorted((number[here], number[there])))
    u, v = ends = np.array(ends, dtype=np.int64).reshape(-1, 2).T
    flat = pixels.reshape(len(pixels), -1).astype(np.float64)
    weights = np.linalg.norm(flat[:, u] - flat[:, v], axis=0)
    return torch.from_numpy(ends), torch.from_numpy(weights).float(), number.size
