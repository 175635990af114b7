"""Linkage one merge at a time, with every distance worked out from its definition."""

import math

import numpy as np


class Definition:
    """The distance between two sets of points, along `edges`: {(i, j): weight}."""

    def __init__(self, method, points, edges, mass=None):
        self.method, self.points, self.edges = method, np.asarray(points, dtype=float), edges
        self.mass = np.ones(len(points)) if mass is None else np.asarray(mass, dtype=float)

    def neighbours(self, clusters):
        """Return {(A, B): distance} for all clusters with an edge between them."""
        cluster_of, between = {point: cluster for cluster in clusters for point in cluster}, {}
        for (i, j), weight in self.edges.items():
            if cluster_of[i] != cluster_of[j]:
                pair = frozenset([cluster_of[i], cluster_of[j]])
                between.setdefault(pair, []).append((weight, self.mass[i] * self.mass[j]))
        return {pair: self.distance(*map(list, pair), edges) for pair, edges in between.items()}

    def distance(self, a, b, edges):
        mass_a, mass_b = self.mass[a].sum(), self.mass[b].sum()
        if self.method in ("centroid", "ward"):
            apart = math.dist(self.mass[a] @ self.points[a] / mass_a, self.mass[b] @ self.points[b] / mass_b)
            return apart * (math.sqrt(2 * mass_a * mass_b / (mass_a + mass_b)) if self.method == "ward" else 1)
        total = sum(weight * count for weight, count in edges)
        return {
            "single": min(edges)[0],
            "complete": max(edges)[0],
            "average": total / sum(count for _, count in edges),
            "pair_average": total / (mass_a * mass_b),
        }[self.method]

    def agglomerate(self):
        """Return the merges in order, as ({A, B}, height)."""
        clusters, merges = {frozenset([point]) for point in range(len(self.points))}, []
        while distances := self.neighbours(clusters):
            pair = min(distances, key=distances.get)
            merges.append((pair, distances[pair]))
            clusters = clusters - pair | {frozenset.union(*pair)}
        return merges

    def replay(self, merges):
        """Yield, for each of `merges` in turn, its two clusters' distance and the least of any two."""
        clusters = {frozenset([point]) for point in range(len(self.points))}
        for pair, _ in merges:
            distances = self.neighbours(clusters)
            yield distances[pair], min(distances.values())
            clusters = clusters - pair | {frozenset.union(*pair)}


def inlier_outlier(edge_index, weights, count, k):
    """Return the merges of Felzenszwalb and Huttenlocher's algorithm, in float32 and with ties by position."""
    cluster = [frozenset([point]) for point in range(count)]
    limit, merges = dict.fromkeys(cluster, np.float32(k)), []
    for edge in weights.argsort(stable=True).tolist():
        a, b = (cluster[end] for end in edge_index[:, edge].tolist())
        weight = np.float32(weights[edge].item())
        if a != b and weight <= min(limit[a], limit[b]):
            merges.append((frozenset([a, b]), float(weight)))
            limit[a | b] = weight + np.float32(k) / np.float32(len(a | b))
            cluster = [a | b if old in (a, b) else old for old in cluster]
    return merges


def edges_of(edge_index, points):
    pairs = {tuple(sorted(pair)) for pair in edge_index.T.tolist() if pair[0] != pair[1]}
    return {(i, j): math.dist(points[i].tolist(), points[j].tolist()) for i, j in pairs}


def merges_of(tree):
    """Return a Dendrogram's rows as ({A, B}, height)."""
    members, merges = [frozenset([point]) for point in range(len(tree.valid))], []
    for (left, right), height, size in zip(*(field.tolist() for field in tree[:3]), strict=True):
        if size:
            merges.append((frozenset([members[left], members[right]]), height))
            members.append(members[left] | members[right])
            assert len(members[-1]) == size
    return merges
