from gpuseg import regions, viz
from tests.contracts.harness import Case
from tests.samples import label_maps, scenes

LABELS = {"labels": label_maps(3, 18, 23)}
BOTH = {"images": scenes(3, 3, 18, 23) / 255, **LABELS}

CASES = [
    Case(regions.boundaries, LABELS, takes_lists=True),
    Case(viz.random_colors, LABELS, takes_lists=True),
    Case(viz.mean_colors, BOTH, takes_lists=True),
    Case(viz.overlay_boundaries, BOTH, takes_lists=True),
]
