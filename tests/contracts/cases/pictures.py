from gpuseg import regions, viz
from tests.contracts.harness import Case
from tests.samples import label_maps, masks, scenes

LABELS = {"labels": label_maps(3, 18, 23)}
BOTH = {"images": scenes(3, 3, 18, 23) / 255, **LABELS}
IMAGES, STACKS = scenes(3, 3, 18, 23), masks(6, 18, 23).view(3, 2, 18, 23)

CASES = [
    Case(regions.boundaries, LABELS, takes_lists=True),
    Case(viz.random_colors, LABELS, takes_lists=True),
    Case(viz.mean_colors, BOTH, takes_lists=True),
    Case(viz.overlay_boundaries, BOTH, takes_lists=True),
    Case(viz.overlay_masks, {"images": IMAGES, "masks": LABELS["labels"]}, takes_lists=True),
    Case(viz.overlay_masks, {"images": IMAGES, "masks": STACKS}, {"color": (9, 200, 0)}, "stack", takes_lists=True),
    Case(viz.overlay_heat, {"images": IMAGES, "heat": scenes(3, 1, 7, 9, seed=1) / 7}, takes_lists=True),
]
