import torch

from gpuseg.segment import hierarchy
from tests.contracts.harness import Case
from tests.samples import masks, scenes, seeded


def views(tree):
    cuts = [tree.cut(5), tree.cut(70), tree.cut(level=0.4)]
    return [tree.leaves, tree.colors, *cuts, tree.contours(), *tree.boxes(25), tree.masks(tree.boxes(25).nodes)]


def everything(images, **options):
    result = hierarchy(images, n_leaves=30, **options)
    return list(map(views, result)) if isinstance(result, list) else views(result)


def case(note, **tensors):
    return Case(everything, tensors, note=note, takes_lists=True, tolerance=1e-5, covers=hierarchy)


CASES = [
    case("color", images=scenes(3, 3, 20, 23)),
    case(
        "masked-features",
        images=scenes(3, 5, 16, 19) / 255,
        mask=masks(3, 16, 19),
        features=torch.randn(3, 6, 7, 12, generator=seeded(0)),
    ),
]
