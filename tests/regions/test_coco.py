import json

import pytest
import torch

from gpuseg import regions
from tests.samples import label_maps, seeded

LONG_RUNS = torch.zeros(1, 1100, 1000, dtype=torch.int64)
LONG_RUNS[0, 3:5, 2] = LONG_RUNS[0, 7, -9] = LONG_RUNS[0, 9, -9] = 1
MAPS = {
    "regions": label_maps(3, 18, 23),
    "noise": torch.randint(-1, 9, (4, 31, 17), generator=seeded(0)),
    "tiny": torch.randint(-1, 2, (60, 2, 2), generator=seeded(1)),
    "ranked": torch.randint(-3, 3, (2, 9, 40), generator=seeded(2)) * 2**40,
    "one-pixel": torch.tensor([[[5]], [[-1]], [[5]]]),
    "flat": torch.zeros(1, 4, 4, dtype=torch.int64),
    "long-runs": LONG_RUNS,
}


def test_by_hand():
    first, second = regions.to_coco(torch.tensor([[4, 9, 9], [4, -1, 9]]))
    assert first == {"segmentation": {"size": [2, 3], "counts": "024"}, "bbox": [0, 0, 1, 2], "area": 2, "label": 4}
    assert second["segmentation"]["counts"] == "2111"  # 2, 1, 1, and 2 less the 1 two before it
    assert (second["bbox"], second["area"], second["label"]) == ([1, 0, 2, 2], 3, 9)


@pytest.mark.filterwarnings("ignore:__array__:DeprecationWarning")
@pytest.mark.parametrize("name", MAPS)
def test_pycocotools_writes_the_same_code_and_decodes_the_same_pixels(name, device):
    coco = pytest.importorskip("pycocotools.mask")
    found = json.loads(json.dumps(regions.to_coco(MAPS[name].to(device))))
    for labels, annotations in zip(MAPS[name], found, strict=True):
        assert [one["label"] for one in annotations] == labels[labels != -1].unique().tolist()
        for one in annotations:
            mask, code = (labels == one["label"]).byte().numpy(), one["segmentation"]
            assert code["counts"] == coco.encode(mask.copy("F"))["counts"].decode()
            assert (coco.decode(code) == mask).all()
            assert (one["bbox"], one["area"]) == (coco.toBbox(code).tolist(), coco.area(code))


def test_forms_of_input():
    labels = label_maps(2, 6, 7)
    first, second = regions.to_coco(labels)
    assert regions.to_coco([labels[0], labels[1:]]) == [first, [second]]
    assert regions.to_coco([]) == regions.to_coco(labels[:0]) == regions.to_coco(torch.full((2, 2), -1)) == []
    with pytest.raises(ValueError, match="labels must be 2-D"):
        regions.to_coco(labels[None])
