"""From regions to results: pooling a network's coarse map, and COCO annotations."""

import json
from functools import partial

import numpy as np
import torch
from torch.nn.functional import avg_pool2d

from gpuseg import regions, segment
from tests.support import data
from tests.support.counters import count

STRIDE = 16


def by_one_hot(maps, labels):
    """DetCon's pooling, which gives the same means where the stride is whole."""
    masks = labels[:, None] == torch.arange(int(labels.max()) + 1, device=labels.device)[:, None, None]
    shares = avg_pool2d(masks.float(), STRIDE).flatten(2)
    return shares @ maps.flatten(2).mT / shares.sum(2, keepdim=True)


def by_pycocotools(coco, labels):
    """One mask at a time, since all those of a large picture would take gigabytes."""
    columns = np.asfortranarray(labels, np.int32)
    codes = [coco.encode((columns == label).view(np.uint8)) for label in np.unique(columns)]
    return codes, coco.toBbox(codes), [coco.area(code) for code in codes]


def patches(batch, side, channels):
    labels = segment.superpixels(data.resized(data.photographs(batch), (side * STRIDE,) * 2), side**2)
    return torch.randn(batch, channels, side, side, generator=torch.Generator().manual_seed(0)), labels


def counted(bench, case, function):
    counts = count(function, bench.device)
    bench.row(f"{case}: launches", counts.launches, detail=f"{counts.waits} waits")


def pooling(bench, batch):
    side, channels = (4, 8) if bench.quick else (14, 384)
    maps, labels = (one.to(bench.device) for one in patches(batch, side, channels))
    bench.table(
        f"Pooling {channels} channels at {side}x{side} over {side**2} superpixels at {side * STRIDE} pixels a side"
    )
    pooled = regions.pool(maps, labels)
    voted = regions.properties(regions.resize(labels, (side, side))).valid.sum() / batch
    kept = float(pooled.any(2).sum() / batch)
    bench.row("Regions with a vector", kept, at_least=side**2, detail=f"resize and then pool keeps {voted:.0f}")
    bench.row("Largest difference from one-hot pooling", float((pooled - by_one_hot(maps, labels)).abs().max()))
    for items in (batch, 1):
        given = maps[:items], labels[:items]
        ours = partial(regions.pool, *given)
        bench.versus(f"Batch {items}, one-hot pooling", ours, partial(by_one_hot, *given), items=items)
        counted(bench, f"Batch {items}", ours)


def annotations(bench, batch):
    images = data.photographs(batch)
    labels = segment.felzenszwalb(images[..., :64, :96] if bench.quick else images)
    moved = labels.to(bench.device)
    bench.table(f"COCO annotations, on photographs of about {regions.count_rows(labels).float().mean():.0f} regions")
    if bench.has("pycocotools", "pycocotools"):
        from pycocotools import mask as coco

        same = [
            np.array_equal(coco.decode(one["segmentation"]), own == one["label"])
            for own, found in zip(labels.numpy(), json.loads(json.dumps(regions.to_coco(moved))), strict=True)
            for one in found
        ]
        bench.row(
            "Masks decoded to the same pixels", 100 * np.mean(same), "%", at_least=100, detail=f"{len(same):,} masks"
        )
        for items in (batch, 1):
            bench.versus(
                f"Batch {items}, pycocotools",
                partial(regions.to_coco, moved[:items]),
                lambda maps=labels[:items]: [by_pycocotools(coco, one) for one in maps.numpy()],
                repeats=1,
                items=items,
            )
    for items in (batch, 1):
        counted(bench, f"Batch {items}", partial(regions.to_coco, moved[:items]))


def run(bench):
    pooling(bench, 2 if bench.quick else 16)
    annotations(bench, 2 if bench.quick else 16)


def compare(bench):
    """Yield each case's name, and whether the device gave the CPU's result."""
    maps, labels = patches(2, 5, 8)
    maps, moved = maps[..., :3], labels.to(bench.device)  # cells that end within pixels
    for reduce in ("mean", "max", "std"):
        pooled = regions.pool(maps.to(bench.device), moved, reduce).cpu()
        yield f"Coarse pooling, {reduce}", pooled.allclose(regions.pool(maps, labels, reduce), atol=1e-5)
    yield "COCO annotations", regions.to_coco(moved) == regions.to_coco(labels)
