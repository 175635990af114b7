import pytest
import torch

import gpuseg
from gpuseg import regions
from tests.samples import label_maps, scenes, seeded

REDUCERS = {
    "mean": lambda x: x.mean(1),
    "sum": lambda x: x.sum(1),
    "min": lambda x: x.amin(1),
    "max": lambda x: x.amax(1),
    "std": lambda x: x.std(1, correction=0),
}
every_reduction = pytest.mark.parametrize("reduce", REDUCERS)
NUMBERINGS = {
    "gaps": lambda labels: labels,
    "huge": lambda labels: labels * 2**50,
    "negative": lambda labels: -labels - 2,
    "largest": lambda labels: (2**63 - 1) - (labels - 5),
}


@every_reduction
@pytest.mark.parametrize("size", [(9, 11), (5, 6, 7)])
def test_equals_a_loop_and_ignores_masked_nan(reduce, size, device):
    labels = label_maps(2, *size)
    values = torch.randn(2, 3, *size, generator=seeded(0)).masked_fill(labels[:, None] < 0, torch.nan)
    expected = torch.zeros(2, labels.max() + 1, 3)
    for item in range(2):
        for label in set(labels[item].unique().tolist()) - {-1}:
            expected[item, label] = REDUCERS[reduce](values[item][:, labels[item] == label])
    torch.testing.assert_close(regions.pool(values.to(device), labels.to(device), reduce).cpu(), expected)


@every_reduction
def test_first_and_second_derivatives(reduce, device):
    labels = torch.tensor([[[0, 0, 3], [-1, 3, 3]], [[1, 1, 1], [0, 0, -1]]], device=device)
    values = torch.randn(2, 2, 2, 3, dtype=torch.float64, generator=seeded(0)).to(device).requires_grad_()
    with gpuseg.options(chunk_bytes=1):
        assert torch.autograd.gradcheck(lambda x: regions.pool(x, labels, reduce), values)
    assert torch.autograd.gradgradcheck(lambda x: regions.pool(x, labels, reduce), values)


@pytest.mark.parametrize(
    ("reduce", "expected"),
    [("mean", [0.5, 0.5, 1, 0]), ("sum", [1, 1, 1, 0]), ("max", [0.5, 0.5, 1, 0]), ("std", [0, 0, 0, 0])],
)
@pytest.mark.parametrize("level", [0.0, 0.1])
def test_gradient_of_constant_lone_and_masked_pixels(reduce, expected, level, device):
    values = torch.tensor([[level, level, 7, torch.nan]], device=device, requires_grad=True)
    regions.pool(values, torch.tensor([[0, 0, 2, -1]], device=device), reduce).sum().backward()
    assert values.grad.tolist() == [expected]


def test_a_large_region_far_from_the_origin(device):
    values = (torch.randn(1500, 1500, generator=seeded(0)) * 0.1 + 1e6).to(device)
    labels = torch.zeros_like(values, dtype=torch.int64)
    for reduce in ("mean", "sum", "std"):
        expected = REDUCERS[reduce](values.double().view(1, -1)).item()
        assert regions.pool(values, labels, reduce).item() == pytest.approx(expected, rel=2e-7)


@every_reduction
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_computed_in_float32(reduce, dtype, device):
    values = (scenes(1, 2, 60, 60).to(device, dtype) * 200).requires_grad_()
    labels = label_maps(1, 60, 60).to(device)
    pooled = regions.pool(values, labels, reduce)
    assert pooled.dtype == torch.float32
    assert pooled.equal(regions.pool(values.float(), labels, reduce))
    assert torch.autograd.grad(pooled.sum(), values)[0].isfinite().all()


@pytest.mark.parametrize(("dtype", "white"), [(torch.uint8, 255), (torch.uint16, 65535), (torch.bool, 1)])
def test_integer_images_span_their_range(dtype, white):
    assert regions.pool(torch.tensor([[0, white]]).to(dtype), torch.tensor([[0, 0]])).tolist() == [[0.5]]


@pytest.mark.parametrize("numbering", NUMBERINGS)
def test_pool_then_paint_is_right_for_any_numbering(numbering, device):
    plain, values = label_maps(3, 9, 11).to(device), scenes(3, 2, 9, 11).to(device) / 255
    labels = torch.where(plain < 0, -1, NUMBERINGS[numbering](plain))
    labels[0] = plain[0]
    same = (plain.flatten(1)[:, :, None] == plain.flatten(1)[:, None]).float()
    expected = (values.flatten(2) @ same / same.sum(1, keepdim=True)).view_as(values) * (plain >= 0)[:, None]

    pooled = regions.pool(values, labels)
    assert pooled.shape[1] < 200
    torch.testing.assert_close(regions.paint(pooled, labels), expected)
    torch.testing.assert_close(regions.paint(pooled[1], labels[1]), expected[1])
    assert regions.paint(regions.properties(labels).label, labels, fill=-1).equal(labels)


@pytest.mark.parametrize(("label", "rows"), [(4095, 4096), (4096, 2)])
def test_where_ranking_begins(label, rows):
    assert regions.count_rows(torch.tensor([[3, label]])) == rows
    assert regions.count_rows(torch.tensor([[3, label]]).repeat(2049, 1)) == label + 1
    padded_together = [torch.tensor([[3, label]]), torch.zeros(70, 70, dtype=torch.int64)]
    assert regions.count_rows(padded_together) == [rows, 1]


def test_paint_follows_a_table_made_with_num_regions():
    values, labels = torch.tensor([[[1.0, 2.0]]]), torch.tensor([[9000, 3]])
    pooled = regions.pool(values, labels, num_regions=10_000)
    assert pooled.nonzero()[:, 0].tolist() == [3, 9000]
    assert regions.paint(pooled, labels).equal(values)


def test_lists_keep_the_gradient_and_paint_back():
    labels = [label_maps(1, 8, 9)[0], label_maps(1, 7, 12, seed=1)[0].clamp(min=0) * 2**30, label_maps(1, 6, 6)]
    values = [
        torch.rand(*one.shape[:-2], 2, *one.shape[-2:], generator=seeded(0), requires_grad=True) for one in labels
    ]
    painted = regions.paint(regions.pool(values, labels), labels)
    sum(one.sum() for one in painted).backward()
    for result, own_values, own_labels in zip(painted, values, labels, strict=True):
        assert result.equal(regions.paint(regions.pool(own_values, own_labels), own_labels))
        torch.testing.assert_close(own_values.grad, (own_labels >= 0).unsqueeze(-3).float().expand_as(own_values))
    assert regions.pool([], []) == regions.paint([], []) == []


def test_paint_is_differentiable(device):
    labels = torch.tensor([[0, 0, 3], [-1, 3, 1]], device=device)
    table = torch.rand(4, 2, dtype=torch.float64, generator=seeded(0)).to(device).requires_grad_()
    assert torch.autograd.gradcheck(lambda x: regions.paint(x, labels, fill=2.5), table)


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.uint16, torch.int32, torch.float16])
def test_paint_keeps_the_dtype(dtype):
    painted = regions.paint(torch.tensor([0, 1]).to(dtype), torch.tensor([[1, 0, -1]], dtype=torch.int8), fill=1)
    assert (painted.dtype, painted.tolist()) == (dtype, [[1, 0, 1]])


@every_reduction
def test_a_wholly_masked_map_has_no_rows(reduce):
    labels = torch.full((3, 4), -1)
    pooled = regions.pool(torch.full((2, 3, 4), torch.nan), labels, reduce)
    assert pooled.shape == (0, 2)
    assert regions.paint(pooled, labels).equal(torch.zeros(2, 3, 4))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.uint16, torch.uint32, torch.uint64])
def test_unsigned_tables_keep_their_largest_value(dtype, device):
    top, counts = torch.iinfo(dtype).max, torch.tensor([1, 2], device=device)
    padded = regions.unpack(torch.tensor([top, 1, top], dtype=dtype, device=device), counts)
    assert (padded.dtype, padded.tolist()) == (dtype, [[top, 0], [1, top]])
    assert regions.pack(padded, counts).tolist() == [top, 1, top]
    painted = regions.paint(padded, torch.tensor([[[0, -1]], [[1, 0]]], device=device))
    assert painted.tolist() == [[[top, 0]], [[top, 1]]]


def test_pack_and_unpack(device):
    labels = regions.relabel(label_maps(4, 9, 11)).to(device)
    labels[2] = -1
    values, counts = scenes(4, 2, 9, 11).to(device) / 255, regions.count_rows(labels)
    padded = regions.pool(values, labels).requires_grad_()
    packed = regions.pack(padded, counts)
    assert packed.equal(torch.cat([regions.pool(*item) for item in zip(values, labels, strict=True)]))
    assert regions.unpack(packed, counts, num_regions=9).equal(regions.pool(values, labels, num_regions=9))
    regions.unpack(packed, counts).sum().backward()
    assert padded.grad[..., 0].bool().equal(regions.properties(labels).valid)


VALUES, LABELS = torch.ones(3, 5, 6), torch.arange(6).repeat(5, 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: regions.pool(VALUES, LABELS, "median"), "reduce must be one of"),
        (lambda: regions.pool(VALUES, LABELS, num_regions=5), "from -1 to 4 with num_regions=5, got 5"),
        (lambda: regions.pool(VALUES, LABELS - 2, num_regions=9), "got -2"),
        (lambda: regions.pool(VALUES.movedim(0, 2), LABELS), r"values must have shape \(C, 5, 6\).*channels first"),
        (lambda: regions.pool(VALUES.cfloat(), LABELS), "values must hold real numbers"),
        (lambda: regions.pool(VALUES, LABELS.float()), "labels must hold integers"),
        (lambda: regions.pool(VALUES, [LABELS]), "values must be a list"),
        (lambda: regions.pool(torch.ones(4096, 5, 6), LABELS, num_regions=2**28), "a table of shape .* GiB"),
        (lambda: regions.paint(torch.ones(5, 2), LABELS), "labels needs 6, got 5"),
        (lambda: regions.paint(torch.ones(1, 6, 2), LABELS), r"values must have shape \(R, C\)"),
        (lambda: regions.paint(torch.ones(6).byte(), LABELS, fill=-1), "fill must fit torch.uint8"),
        (lambda: regions.pack(VALUES, torch.tensor([1, 6, 1])), "R at least 6"),
        (lambda: regions.unpack(VALUES, torch.tensor([1, 1])), "packed must have 2 rows"),
        (lambda: regions.unpack(VALUES, torch.tensor([4, -1])), "counts must be at least 0"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
