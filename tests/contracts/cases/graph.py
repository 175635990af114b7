from gpuseg import graph
from tests.contracts.harness import Case
from tests.samples import masks, random_graph, scenes

edge_index, weights, nodes = random_graph(seed=3, max_nodes=400)
WEIGHTED = {"edge_index": edge_index, "weights": weights}

CASES = [
    Case(graph.felzenszwalb, WEIGHTED, {"num_nodes": nodes, "k": 3, "min_size": 4}, batched=False),
    Case(graph.spanning_forest, WEIGHTED, {"num_nodes": nodes}, batched=False),
    Case(graph.connected_components, {"edge_index": edge_index[:, ::3]}, {"num_nodes": nodes}, batched=False),
    Case(graph.from_pixels, {"images": scenes(3, 3, 12, 14), "mask": masks(3, 12, 14)}, batched=False),
]
