from gpuseg import segment
from tests.contracts.harness import Case
from tests.samples import masks, scenes

IMAGES = {"images": scenes(3, 3, 20, 24)}
MASKED = IMAGES | {"mask": masks(3, 20, 24)}

CASES = [
    Case(segment.kmeans, IMAGES, {"n_clusters": 4}, takes_lists=True),
    Case(segment.kmeans, MASKED, {"n_clusters": 4, "connected": True}, note="connected", takes_lists=True),
    Case(segment.gaussian_mixture, MASKED, {"n_components": 3}, takes_lists=True),
]
