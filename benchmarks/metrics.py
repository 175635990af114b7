"""The metrics against scikit-image and scikit-learn."""

from functools import partial

import torch

from gpuseg import metrics, segment
from tests.support import data
from tests.support.counters import count

AGAINST_TRUTH = (
    metrics.covering,
    metrics.probabilistic_rand_index,
    metrics.variation_of_information,
    metrics.achievable_accuracy,
    metrics.undersegmentation_error,
    metrics.boundary_recall,
    metrics.boundary_precision,
)


def segmented(photographs):
    """Return photographs, a fine segmentation of them, and five coarse ones that stand in for annotations."""
    images = data.photographs(photographs)
    truths = [segment.felzenszwalb(images, k, min_size=500) for k in (400, 600, 800, 1000, 1200)]
    return images, segment.felzenszwalb(images, 100, min_size=50), truths


def run(bench):
    bench.table("Metrics of a photograph against five annotations")
    images, labels, truths = segmented(1 if bench.quick else 8)
    images, *maps = (tensor.to(bench.device) for tensor in (images, labels, *truths))

    def each_pair(peer):
        return [
            peer(a.numpy(), b.numpy())
            for truth in truths
            for a, b in zip(truth.flatten(1), labels.flatten(1), strict=True)
        ]

    if bench.has("skimage", "variation_of_information, scikit-image"):
        from skimage.metrics import variation_of_information

        ours, peer = partial(metrics.variation_of_information, *maps), partial(each_pair, variation_of_information)
        bench.versus("variation_of_information, scikit-image", ours, peer, items=len(images))
    if bench.has("sklearn", "probabilistic_rand_index, scikit-learn"):
        from sklearn.metrics import rand_score

        ours, peer = partial(metrics.probabilistic_rand_index, *maps), partial(each_pair, rand_score)
        bench.versus("probabilistic_rand_index, scikit-learn", ours, peer, items=len(images))
    for metric, arguments in [
        (metrics.covering, maps),
        (metrics.boundary_recall, maps),
        (metrics.explained_variation, (maps[0], images)),
    ]:
        call = partial(metric, *arguments)
        counted = count(call, bench.device)
        detail = f"{counted.operations:,} operations and {counted.waits} host waits for a batch of {len(images)}"
        bench.row(metric.__name__, 1000 * bench.seconds(call)[0] / len(images), " ms", detail=detail)


def compare(bench):
    """Yield each case's name, and whether the device gave the CPU's result."""
    images, labels, truths = segmented(2)
    cases = [(metric, (labels, *truths)) for metric in AGAINST_TRUTH]
    cases += [(metrics.explained_variation, (labels, images)), (metrics.mask_iou, (labels % 2, truths[0] % 2))]
    for metric, tensors in cases:
        on_device = metric(*(tensor.to(bench.device) for tensor in tensors))
        yield f"Metrics, {metric.__name__}", torch.allclose(on_device.cpu(), metric(*tensors))
