import json
import zlib

import torch

from gpuseg import regions
from tests.contracts.harness import Case
from tests.samples import label_maps, scenes, seeded

MAPS = label_maps(3, 18, 23)
HUGE = torch.cat([MAPS[:1], torch.where(MAPS[1:] < 0, -1, MAPS[1:] * 2**40)])  # all but the first are ranked
IMAGES = scenes(3, 3, 18, 23) / 255
CLASSES = label_maps(3, 18, 23, seed=1).roll(3, 2) % 5
TABLE, COUNTS = torch.rand(3, 200, 2, generator=seeded(0)), torch.tensor([4, 0, 7])


def first_entries(from_batch, alone):
    return [padded[tuple(map(slice, own.shape))] for padded, own in zip(from_batch, alone, strict=True)]


def table_case(function, tensors, options=None, note="", tolerance=1e-6):
    return Case(function, tensors, options or {}, note, takes_lists=True, tolerance=tolerance, unpad=first_entries)


def coco_checksums(labels):
    def checksums(found, maps):
        sums = [zlib.crc32(json.dumps(one).encode()) for one in (found if maps.ndim == 3 else [found])]
        return torch.tensor(sums, dtype=torch.int64, device=maps.device).view(maps.shape[:-2])

    found = regions.to_coco(labels)
    return list(map(checksums, found, labels)) if isinstance(labels, list) else checksums(found, labels)


CASES = [
    *(
        table_case(
            regions.pool, {"values": IMAGES[..., ::4, ::3], "labels": HUGE}, {"reduce": reduce}, f"coarse-{reduce}"
        )
        for reduce in ("mean", "max", "std")
    ),
    Case(coco_checksums, {"labels": HUGE}, takes_lists=True, covers=regions.to_coco),
    *(
        table_case(regions.pool, {"values": IMAGES, "labels": HUGE}, {"reduce": reduce}, reduce)
        for reduce in ("mean", "sum", "min", "max", "std")
    ),
    table_case(regions.pool, {"values": IMAGES, "labels": MAPS}, {"num_regions": 200}, "fixed"),
    Case(regions.paint, {"values": TABLE, "labels": HUGE}),
    table_case(regions.properties, {"labels": HUGE}, tolerance=0),
    *(
        table_case(regions.histograms, {"values": IMAGES, "labels": HUGE}, {"kind": kind}, kind)
        for kind in ("color", "texture", "gradient")
    ),
    table_case(regions.histograms, {"values": CLASSES, "labels": MAPS}, {"kind": "integer", "bins": 5}, "integer"),
    table_case(regions.adjacency, {"labels": HUGE, "images": IMAGES}),
    table_case(regions.adjacency, {"labels": MAPS}, {"connectivity": 8}, "plain"),
    Case(regions.count_rows, {"labels": HUGE}, takes_lists=True),
    Case(regions.pack, {"padded": TABLE, "counts": COUNTS}, batched=False),
    Case(regions.unpack, {"packed": TABLE[0, :11], "counts": COUNTS}, batched=False),
    Case(regions.relabel, {"labels": HUGE}, takes_lists=True),
    Case(regions.connected_components, {"labels": MAPS}, takes_lists=True),
    Case(regions.merge_small, {"labels": MAPS}, {"min_size": 60}, takes_lists=True),
    Case(regions.merge_small, {"labels": HUGE, "images": IMAGES}, {"min_size": 60}, "images", takes_lists=True),
    Case(regions.resize, {"labels": HUGE}, {"size": (7, 30)}, takes_lists=True),
    Case(regions.snap, {"prediction": CLASSES[:, ::2, ::3], "labels": HUGE}, note="classes", takes_lists=True),
    Case(regions.snap, {"prediction": IMAGES[..., ::2, ::3], "labels": MAPS}, takes_lists=True, tolerance=1e-6),
]
