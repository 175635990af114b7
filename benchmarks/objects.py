"""Distance transforms against SciPy and edt, and objects against scikit-image's usual recipe."""

from functools import partial
from importlib import import_module
from statistics import mean

import torch

from gpuseg.regions import distance_transform
from gpuseg.segment import objects
from tests.support import data
from tests.support.counters import count
from tests.support.objects import balls, discs, f1, nuclei, recipe


def each(function, batch):
    return [function(item) for item in batch.numpy()]


def count_row(bench, case, call):
    counts = count(call, bench.device)
    bench.row(f"Launches, {case}", counts.launches, detail=f"{counts.waits} host waits")


def distances(bench, name, masks):
    side = 64 if bench.quick else 512
    cases = {
        f"16 masks of {name}": masks,
        "One of them": masks[:1],
        f"One disc that fills {side}²": balls((side, side), [(side // 2,) * 2], side // 2 - 4)[None] >= 0,
        f"Balls in {side // 4}³": balls((side // 4,) * 3, [(at,) * 3 for at in range(0, side // 4, 30)], 14)[None] >= 0,
    }
    bench.table("Distance transform")
    for case, batch in cases.items():
        ours = partial(distance_transform, batch.to(bench.device))
        if bench.has("scipy", f"{case}, SciPy"):
            theirs = partial(each, import_module("scipy.ndimage").distance_transform_edt, batch)
            bench.versus(f"{case}, SciPy", ours, theirs, at_least=2 if len(batch) == 16 else None)
            same = ours().cpu() == torch.stack(list(map(torch.from_numpy, theirs()))).float()
            bench.row(f"{case}, pixels equal to SciPy's", 100 * same.double().mean().item(), "%", at_least=100)
        if bench.has("edt", f"{case}, edt"):
            bench.versus(f"{case}, edt", ours, partial(each, import_module("edt").edt, batch))
        count_row(bench, case.lower(), ours)


def scores(bench, images, truths):
    ours = list(map(f1, objects([image.to(bench.device) for image in images]), truths))
    halves = f"{mean(ours[::2]):.3f} on the half that set the defaults, {mean(ours[1::2]):.3f} on the other"
    bench.row(f"Mean F1 at IoU 0.5, {len(ours)} images of nuclei", mean(ours), at_least=0.88, detail=halves)
    if bench.has("skimage", case := "The same for scikit-image's recipe"):
        theirs = [torch.from_numpy(recipe(image.numpy())).long() for image in images]
        bench.row(case, mean(map(f1, theirs, truths)))


def run(bench):
    has_nuclei = not bench.quick and (data.FOLDER / "microscopy" / "nuclei").is_dir()
    if has_nuclei:
        images, truths = nuclei(data.FOLDER)
        chosen = [item for item, image in enumerate(images) if image.shape == (256, 256)][:16]
        batch, masks = (torch.stack([maps[item] for item in chosen]) for maps in (images, truths))
        name, masks = "nuclei, 256²", masks >= 0
    else:
        side = 48 if bench.quick else 256
        batch = discs(16, side, side, 10)[:, 0]
        name, masks = f"discs, {side}²", batch > 100
    distances(bench, name, masks)

    bench.table("Objects")
    if has_nuclei:
        scores(bench, images, truths)
    for case, some in {f"16 images of {name}": batch, "One of them": batch[:1]}.items():
        ours = partial(objects, some[:, None].to(bench.device))
        if bench.has("skimage", versus := f"{case}, scikit-image's recipe"):
            bench.versus(versus, ours, partial(each, recipe, some), at_least=2 if len(some) == 16 else None)
        count_row(bench, case.lower(), ours)


def compare(bench):
    """Yield each case's name, and whether the device gave the CPU's result."""
    images = discs(2, 96, 128)
    for name, masks in {"discs": images[:, 0] > 100, "one huge object": balls((256, 256), [(9, 9)], 3) < 0}.items():
        same = distance_transform(masks.to(bench.device)).cpu().equal(distance_transform(masks))
        yield f"Distance transform, {name}", same
    yield "Objects", min(map(f1, objects(images.to(bench.device)), objects(images))) > 0.95
