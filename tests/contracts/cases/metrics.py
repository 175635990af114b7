from gpuseg import metrics
from tests.contracts.harness import Case
from tests.samples import label_maps, masks, scenes

NAMES = ("labels", "first", "second")
MAPS = {name: label_maps(3, 18, 23, seed=seed).roll((seed, 2 * seed), (1, 2)) for seed, name in enumerate(NAMES)}
MASKED = MAPS | {"mask": masks(3, 18, 23)}
OBJECTS = {name: (labels % 2).where(labels != -1, -1) for name, labels in MAPS.items()} | {"mask": masks(3, 18, 23)}


def case(metric, tensors, variant="", **options):
    def against_two(labels, first, second, **keywords):
        return metric(labels, first, second, **keywords)

    return Case(against_two, tensors, options, variant, takes_lists=True, tolerance=1e-6, covers=metric)


CASES = [
    case(metrics.covering, MAPS),
    case(metrics.probabilistic_rand_index, MAPS),
    case(metrics.variation_of_information, MAPS),
    case(metrics.achievable_accuracy, MAPS),
    case(metrics.undersegmentation_error, MAPS),
    case(metrics.boundary_recall, MAPS, tolerance=1),
    case(metrics.boundary_precision, MAPS, tolerance=1),
    case(metrics.covering, MASKED, "masked"),
    case(metrics.probabilistic_rand_index, MASKED, "masked"),
    case(metrics.variation_of_information, MASKED, "masked"),
    case(metrics.achievable_accuracy, MASKED, "masked"),
    case(metrics.undersegmentation_error, MASKED, "masked"),
    case(metrics.boundary_recall, MASKED, "masked"),
    case(metrics.boundary_precision, MASKED, "masked"),
    case(metrics.mask_iou, OBJECTS),
    case(metrics.f_measure, OBJECTS, beta=0.5),
    Case(
        metrics.explained_variation,
        {"labels": MAPS["labels"], "images": scenes(3, 3, 18, 23) / 255},
        takes_lists=True,
        tolerance=1e-6,
    ),
]
