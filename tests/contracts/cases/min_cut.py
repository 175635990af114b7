import torch

from gpuseg import graph
from tests.contracts.harness import Case

generator = torch.Generator().manual_seed(0)


def capacities(high, *shape):
    return torch.randint(high, shape, generator=generator)


TERMINALS = {"source": capacities(60, 3, 12, 14), "sink": capacities(60, 3, 12, 14)}
DIRECTED = {"links": capacities(20, 3, 2, 12, 14), "reverse_links": capacities(20, 3, 2, 12, 14)}

CASES = [
    Case(graph.grid_min_cut, {**TERMINALS, "links": capacities(10, 3, 4, 12, 14)}),
    Case(graph.grid_min_cut, {**TERMINALS, **DIRECTED}, note="directed"),
]
