"""The measurements of one image's regions, as named columns."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from gpuseg import regions
from gpuseg._core.labels import MASKED
from gpuseg._core.neighbours import OFFSETS, neighbour_slices
from gpuseg.io.images.decode import Decoded
from gpuseg.io.images.tensors import as_tensor

STATISTICS = ("mean", "std", "min", "max")
VALUES_AT_ONCE = 2**25  # in float64
SAMPLED_DIRECTIONS = 7200
# WGS 84
EQUATOR_METRES, ECCENTRICITY_SQUARED = 6378137, 6.69437999e-3

Columns = dict[str, list]


def measure(image: Decoded, labels: Tensor, device: torch.device) -> Columns:
    """Return a row for each region of ([D,] H, W) labels."""
    labels, axes = labels.to(device)[None], "xyz"[: labels.ndim]
    if not len(names := labels[labels != MASKED].unique()):
        return {}
    rows = torch.searchsorted(names, labels).masked_fill_(labels == MASKED, MASKED)
    found = regions.properties(rows)
    assert isinstance(found, regions.Properties)
    area, centroid, box = found.area[0], found.centroid[0], found.box[0]
    table: dict[str, Tensor] = {"label": names, "area": area, "perimeter": _perimeters(rows, [1] * len(axes))}
    table |= {f"centroid_{axis}": centroid[:, at] for at, axis in enumerate(axes)}
    table |= {f"box_{axis}{end}": box[:, end * len(axes) + at] for end in (0, 1) for at, axis in enumerate(axes)}
    columns: Columns = {name: _listed(values) for name, values in table.items()}
    if image.coordinates:
        columns |= _physical(*image.coordinates, rows, area, centroid)
    return columns | _bands(image, rows, len(names))


def _physical(affine: np.ndarray, unit: str, rows: Tensor, area: Tensor, centroid: Tensor) -> Columns:
    dims = centroid.shape[1]
    matrix = torch.as_tensor(affine, device=rows.device)
    axes, position = matrix[:-1, :dims], centroid.double() @ matrix[:-1, :dims].T + matrix[:-1, -1]
    stretch = torch.ones_like(position[:, 0])
    if unit == "degree":  # sizes in metres: those of the scene's mean latitude, and for areas each region's own
        here, scene = _metres_per_degree(position[:, 1]), _metres_per_degree(position[:, 1].mean())
        axes, stretch, unit = scene[:, None] * axes, here[0] * here[1] / (scene[0] * scene[1]), "m"
    columns = {
        "unit": [unit] * len(area),
        "physical_area": _listed(area * stretch * torch.linalg.det(axes.T @ axes).sqrt()),
        "physical_perimeter": _listed(_perimeters(rows, axes.norm(dim=0).tolist()[::-1])),
    }
    return columns | {f"physical_{axis}": _listed(values) for axis, values in zip("xyz", position.T, strict=False)}


def _metres_per_degree(latitude: Tensor) -> Tensor:
    """Return (2, ...) lengths to the east and the north: N cos φ and M, times π / 180."""
    w = 1 - ECCENTRICITY_SQUARED * latitude.deg2rad().sin() ** 2
    radii = torch.stack([latitude.deg2rad().cos() / w.sqrt(), (1 - ECCENTRICITY_SQUARED) / w**1.5])
    return EQUATOR_METRES * radii * math.pi / 180


def _perimeters(rows: Tensor, spacing: Sequence[float]) -> Tensor:
    """Return each region's perimeter, or in a volume its surface, by the Cauchy-Crofton formula.

    P = c Σ_k s_k n_k V / |e_k|, with c = π / 2 in the plane and 2 in space. The border crosses n_k steps e_k between
    neighbours, s_k is the share of all directions that lie nearest to e_k, and V is a pixel's size.
    """
    dims = len(spacing)
    offsets = OFFSETS[dims][max(OFFSETS[dims])]
    steps = torch.tensor(offsets, dtype=torch.float64, device="cpu") * torch.tensor(spacing, device="cpu")
    lengths = steps.norm(dim=1)
    shares = (_directions(dims) @ (steps.T / lengths)).abs().argmax(1).bincount(
        minlength=len(steps)
    ) / SAMPLED_DIRECTIONS
    weights = (math.pi / 2 if dims == 2 else 2) * shares * math.prod(spacing) / lengths
    border = torch.full_like(rows, 2 * float(weights.sum()), dtype=torch.float64)  # as if every pixel stood alone
    for offset, weight in zip(offsets, weights.tolist(), strict=True):
        here, there = neighbour_slices(offset)
        inside = (rows[here] == rows[there]).double() * weight
        border[here] -= inside
        border[there] -= inside
    return regions.pool(border[:, None], rows, "sum")[0][:, 0]


def _directions(dims: int) -> Tensor:
    """Return unit vectors spread evenly over half a circle, or over half a sphere as a Fibonacci spiral."""
    index = torch.arange(SAMPLED_DIRECTIONS, dtype=torch.float64, device="cpu") + 0.5
    share = index / SAMPLED_DIRECTIONS
    if dims == 2:
        return torch.stack([(math.pi * share).cos(), (math.pi * share).sin()], 1)
    angle, radius = math.pi * (3 - math.sqrt(5)) * index, (1 - share**2).sqrt()
    return torch.stack([share, radius * angle.cos(), radius * angle.sin()], 1)


def _bands(image: Decoded, rows: Tensor, count: int) -> Columns:
    """Return each band's statistics over the pixels that hold data; None for a region without any."""
    if image.mask is not None:
        rows = rows.masked_fill(~as_tensor(image.mask).to(rows.device), MASKED)
    has_data = rows[rows != MASKED].bincount(minlength=count).bool().tolist()
    columns, step = {}, max(1, VALUES_AT_ONCE // rows.numel())
    for first in range(0, len(image.pixels), step):
        values = as_tensor(image.pixels[None, first : first + step]).to(rows.device).double()
        pooled = {name: regions.pool(values, rows, name, num_regions=count)[0].T for name in STATISTICS}
        for band in range(values.shape[1]):
            for name, table in pooled.items():
                cells = zip(_listed(table[band]), has_data, strict=True)
                columns[f"band{first + band}_{name}"] = [cell if is_known else None for cell, is_known in cells]
    return columns


def _listed(values: Tensor) -> list:
    """Return numbers with no more digits than they have, and whole ones as integers."""
    if not values.is_floating_point():
        return values.tolist()
    digits = 7 if values.dtype == torch.float32 else 10
    return [int(value) if value.is_integer() else float(f"{value:.{digits}g}") for value in values.tolist()]
