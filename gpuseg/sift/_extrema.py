"""Extrema of the difference of Gaussians, and their refinement to keypoints."""

from itertools import product

import torch
from torch import Tensor

from gpuseg._core.parameters import check_number
from gpuseg._core.precision import full_precision
from gpuseg.ops.constants import table
from gpuseg.ops.pyramid import extreme_samples
from gpuseg.sift._keypoints import Keypoints
from gpuseg.sift._octaves import BORDER, Octave, groups, locate_levels, piece_length
from gpuseg.sift._pyramid import Pyramid, octaves_of
from gpuseg.sift._rows import Rows, join, pack, strongest, unpack, upright_rows

MAX_FITS = 5
# A peak midway between samples sends each fit on to the other one, and never settles within half a sample. That
# loses one Gaussian blob in eight, so a round peak, which is well located all the same, may end further off.
MIDWAY_OFFSET = 0.75
ROUND_RATIO = 1.5  # of principal curvatures
LARGEST_CORRECTION = 0.125  # in samples; fits that differ by more are of no simple peak, and the first stands
SEAM_WIDTH = 0.35  # in layers, to either side of the scale where two octaves meet
ROUNDING = 1e-6  # differences this small are float32's, and not the image's
CENTRE = 13  # of the 27 samples of a cube
_CUBE = tuple(product((-1, 0, 1), repeat=3))  # (layer, y, x)


@full_precision
def find_extrema(dog: Pyramid, *, contrast_threshold: float = 0.04) -> Keypoints:
    """Find the samples above or below all their 26 neighbours in position and scale, strongest first.

    Of equal neighbours, the first in (level, y, x) order counts. Samples under half the contrast that `refine`
    asks for, or within 5 of an octave's edge, are left out.

    >>> from gpuseg import sift
    >>> bell = torch.exp(-((torch.arange(48) - 20.2) ** 2) / 18)
    >>> dog = sift.dog_pyramid(sift.gaussian_pyramid(bell[:, None] * bell))
    >>> find_extrema(dog).xy[0]
    tensor([20., 20.])
    """
    contrast = check_number("contrast_threshold", contrast_threshold)
    octaves = octaves_of(dog, differences=True)
    rows = join([extrema_in(octave, contrast) for octave in octaves], octaves[0].levels.device)
    return pack(strongest(rows), len(octaves[0].levels), single=dog.octaves[0].ndim == 3)


@full_precision
def refine(
    dog: Pyramid, keypoints: Keypoints, *, contrast_threshold: float = 0.04, edge_threshold: float = 10
) -> Keypoints:
    """Move keypoints to the peak of a quadratic in x, y and scale, and drop the unstable (Lowe 2004, section 4).

    Those kept have |D| ≥ `contrast_threshold` / layers and a ratio of principal curvatures under `edge_threshold`.
    They come strongest first, and those that reach the same peak become one.

    >>> from gpuseg import sift
    >>> bell = torch.exp(-((torch.arange(48) - 20.2) ** 2) / 18)
    >>> dog = sift.dog_pyramid(sift.gaussian_pyramid(bell[:, None] * bell))
    >>> refine(dog, find_extrema(dog)).xy.round(decimals=1)
    tensor([[20.2000, 20.2000]])
    """
    contrast, edge = check_thresholds(contrast_threshold, edge_threshold)
    octaves = octaves_of(dog, differences=True)
    rows = unpack(keypoints, dog.octaves[0])
    by_octave = groups(locate_levels(rows.scale, octaves)[0])
    parts = [refine_in(octaves[octave], rows.take(index), contrast, edge) for octave, index in by_octave]
    rows = merge_seams(strongest(join(parts, rows.xy.device)), octaves[0])
    return pack(rows, len(octaves[0].levels), single=dog.octaves[0].ndim == 3)


def check_thresholds(contrast: float, edge: float) -> tuple[float, float]:
    return check_number("contrast_threshold", contrast), check_number("edge_threshold", edge, minimum=1)


def extrema_in(dog: Octave, contrast: float) -> Rows:
    """Return the extrema of one octave."""
    batch, count, height, width = dog.levels.shape
    if min(height, width) <= 2 * BORDER:
        return join([], dog.levels.device)
    inner = dog.levels[..., BORDER - 1 : 1 - BORDER, BORDER - 1 : 1 - BORDER]
    threshold = max(0.5 * contrast / dog.layers, ROUNDING)
    band = piece_length(inner.device, 16 * batch * count * width)
    bands = [
        extreme_samples(inner[:, :, top : top + band + 2], threshold) for top in range(0, height - 2 * BORDER, band)
    ]
    item, layer, y, x = torch.cat(bands, dim=2).nonzero(as_tuple=True)
    sample = torch.stack([x + BORDER, y + BORDER, layer + 1], dim=1)

    cube = _cubes(dog, item, sample)
    is_first = (cube[:CENTRE] != cube[CENTRE]).all(0)
    rows = upright_rows(item, sample[:, :2].float() * dog.step, dog.scale(sample[:, 2]), cube[CENTRE].abs())
    return rows.keep(is_first & _is_inside(dog, item, sample))


def refine_in(dog: Octave, rows: Rows, contrast: float, edge: float) -> Rows:
    """Refine keypoints that belong to one octave."""
    layer = (rows.scale / (dog.sigma * dog.step)).log2_().mul_(dog.layers)
    sample = torch.cat([rows.xy / dog.step, layer[:, None]], dim=1).round_().clamp_(-1, 2**30).long()
    (inside,) = _is_inside(dog, rows.item, sample).nonzero(as_tuple=True)
    item, sample = rows.item[inside], sample[inside]
    if not len(item):
        return join([], item.device)

    offset, peak, roundness = _fit(_cubes(dog, item, sample))
    for _ in range(MAX_FITS - 1):
        moved = sample + offset.nan_to_num(0).clamp_(-(2**30), 2**30).round_().long()
        sample = torch.where(_is_inside(dog, item, moved)[:, None], moved, sample)
        offset, peak, roundness = _fit(_cubes(dog, item, sample))

    def curvatures_within(ratio: float) -> Tensor:
        return roundness > 1 / (ratio + 2 + 1 / ratio)  # r / (r + 1)²

    distance = offset.abs().amax(1)
    is_settled = (distance <= 0.5) | ((distance < MIDWAY_OFFSET) & curvatures_within(ROUND_RATIO))
    (kept,) = (is_settled & curvatures_within(edge) & (peak.abs() >= contrast / dog.layers)).nonzero(as_tuple=True)
    index, order = _flat_index(dog, item[kept], sample[kept]).sort()
    kept = kept[order[index.diff(prepend=index[:1] - 1) > 0]]  # one for each sample
    position = sample[kept] + _refit_position(_cubes(dog, item[kept], sample[kept]), offset[kept])
    return upright_rows(item[kept], position[:, :2] * dog.step, dog.scale(position[:, 2]), peak[kept].abs())


def merge_seams(rows: Rows, first: Octave) -> Rows:
    """Keep the earlier of two keypoints that neighbouring octaves found at one peak. Twins would fail a ratio test."""
    height, width = first.levels.shape[2:]
    height_in_octaves = (rows.scale / (first.sigma * first.step)).log2_() - 0.5 / first.layers
    seam = height_in_octaves.round()
    (near,) = ((height_in_octaves - seam).abs() < SEAM_WIDTH / first.layers).nonzero(as_tuple=True)
    seam = seam[near].long().clamp_(min=0)
    samples = rows.xy[near] / (first.step * 2**seam)[:, None]  # of the coarser octave

    # Points within half a sample of each other share a cell in at least one of four shifted grids.
    shifts = table(((0, 0), (0, 0.5), (0.5, 0), (0.5, 0.5)), torch.float32, near.device)
    x, y = (samples + shifts[:, None]).long().unbind(2)
    cell, order = (((rows.item[near] * 32 + seam) * height + y) * width + x).sort(stable=True)  # (4, N)
    repeats = torch.zeros_like(cell, dtype=torch.bool).scatter_(1, order[:, 1:], cell.diff() == 0)
    return rows.keep(torch.ones_like(rows.item, dtype=torch.bool).index_put_((near,), ~repeats.any(0)))


def _is_inside(dog: Octave, item: Tensor, sample: Tensor) -> Tensor:
    """Say which (N, 3) samples of (x, y, layer) may hold a keypoint."""
    xy, layer = sample[:, :2], sample[:, 2]
    return ((xy >= BORDER) & (xy < dog.sizes[item] - BORDER)).all(1) & (layer >= 1) & (layer <= dog.layers)


def _flat_index(dog: Octave, item: Tensor, sample: Tensor) -> Tensor:
    x, y, layer = sample.unbind(1)
    return dog.start(item, layer) + y * dog.levels.shape[3] + x


def _cubes(dog: Octave, item: Tensor, sample: Tensor) -> Tensor:
    """Return the (27, N) values around samples, in (layer, y, x) order."""
    height, width = dog.levels.shape[2:]
    layer, y, x = table(_CUBE, torch.int64, item.device).unbind(1)
    return dog.read(_flat_index(dog, item, sample)[:, None] + ((layer * height + y) * width + x)).T.contiguous()


def _relative(cubes: Tensor) -> tuple[Tensor, Tensor]:
    """Return (27, N) cubes as (3, 3, 3, N) changes from the centre, and their unit, which keeps products in range."""
    unit = cubes[CENTRE].abs().clamp_(min=ROUNDING)
    return ((cubes - cubes[CENTRE]) / unit).view(3, 3, 3, -1), unit


def _slope_and_bend(line: Tensor) -> tuple[Tensor, Tensor]:
    return (line[2] - line[0]) * 0.5, (line[2] + line[0]) - 2 * line[1]


def _twist(plane: Tensor) -> Tensor:
    return ((plane[2, 2] + plane[0, 0]) - (plane[2, 0] + plane[0, 2])) * 0.25


def _fit(cubes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Fit quadratics to (27, N) cubes. Return (N, 3) offsets to the peaks, the peaks, and det / trace² in x, y."""
    changes, unit = _relative(cubes)
    (x, xx), (y, yy), (s, ss) = map(_slope_and_bend, (changes[1, 1], changes[1, :, 1], changes[:, 1, 1]))
    xy, xs, ys = map(_twist, (changes[1], changes[:, 1], changes[:, :, 1]))

    # The Hessian's inverse by cofactors: a singular one gives infinity or NaN, which no test passes.
    co_xx, co_yy, co_ss = yy * ss - ys * ys, xx * ss - xs * xs, xx * yy - xy * xy
    co_xy, co_xs, co_ys = xs * ys - xy * ss, xy * ys - xs * yy, xy * xs - xx * ys
    cofactors = torch.stack([co_xx, co_xy, co_xs, co_xy, co_yy, co_ys, co_xs, co_ys, co_ss]).view(3, 3, -1)
    offset = (cofactors[0] * x + cofactors[1] * y + cofactors[2] * s) / -(xx * co_xx + xy * co_xy + xs * co_xs)
    peak = cubes[CENTRE] + (offset[0] * x + offset[1] * y + offset[2] * s) * (0.5 * unit)
    return offset.T, peak, co_ss / (xx + yy).square()


def _refit_position(cubes: Tensor, offset: Tensor) -> Tensor:
    """Fit x and y of (N, 3) offsets again, in the plane at their own scale.

    One quadratic cannot follow a peak that flattens with scale, and misplaces a blob by up to a tenth of a sample.
    """
    changes, s = _relative(cubes)[0], offset[:, 2]
    slope, bend = _slope_and_bend(changes)
    plane = changes[1] + (slope + 0.5 * bend * s) * s
    (x, xx), (y, yy), xy = _slope_and_bend(plane[1]), _slope_and_bend(plane[:, 1]), _twist(plane)
    determinant = xx * yy - xy * xy
    refitted = torch.stack([(xy * y - yy * x) / determinant, (xy * x - xx * y) / determinant, s], dim=1)
    is_close = ((refitted - offset).abs() < LARGEST_CORRECTION).all(1, keepdim=True)
    return torch.where(is_close, refitted, offset)
