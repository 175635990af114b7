"""The watershed's definition, one pixel and one edge at a time."""

from collections import deque

import numpy as np

from gpuseg._core.neighbours import OFFSETS


def sequential_watershed(elevation, markers=None, mask=None, connectivity=None, min_depth=0):
    """Return the labels of one array, by a queue for the plateaus and then Kruskal's algorithm."""
    by_connectivity = OFFSETS[elevation.ndim]
    value = {p: elevation[p].item() for p in np.ndindex(elevation.shape) if mask is None or mask[p]}
    seed = {} if markers is None else {p: int(markers[p]) for p in value if markers[p] != -1}
    pairs = [
        (p, q)
        for offset in by_connectivity[connectivity or min(by_connectivity)]
        for p in value
        if (q := tuple(at + move for at, move in zip(p, offset, strict=True))) in value
    ]
    around = {p: [] for p in value}
    for p, q in pairs:
        around[p].append(q)
        around[q].append(p)

    distance = {p: 0 for p in value if p in seed or any(value[q] < value[p] for q in around[p])}
    queue = deque(distance)
    while queue:
        for q in around[p := queue.popleft()]:
            if q not in distance and value[q] == value[p]:
                distance[q] = distance[p] + 1
                queue.append(q)

    parent, floor = {p: p for p in value}, dict(value)

    def find(p):
        while parent[p] != p:
            parent[p] = parent[parent[p]]
            p = parent[p]
        return p

    for p, q in sorted(pairs, key=lambda pair: sorted(((value[p], distance.get(p, 0)) for p in pair), reverse=True)):
        a, b = find(p), find(q)
        depth = max(value[p], value[q]) - max(floor[a], floor[b])
        if (depth == 0 or depth < min_depth) if markers is None else not (a in seed and b in seed):
            kept, joined = (b, a) if b in seed else (a, b)
            parent[joined], floor[kept] = kept, min(floor[a], floor[b])

    labels, numbers = np.full(elevation.shape, -1), {}
    for p in value:
        labels[p] = numbers.setdefault(find(p), len(numbers)) if markers is None else seed.get(find(p), -1)
    return labels
