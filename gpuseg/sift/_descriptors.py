"""Descriptors: 4x4 histograms of 8 gradient directions, in each keypoint's own frame."""

import math
from functools import cache

import torch
from torch import Tensor

from gpuseg._core.inputs import check_same_device, check_tensor
from gpuseg._core.parameters import check_choice
from gpuseg._core.precision import full_precision, matmul
from gpuseg.ops.polar import polar_
from gpuseg.sift._keypoints import Keypoints
from gpuseg.sift._octaves import Octave, groups, locate_levels, piece_length
from gpuseg.sift._pyramid import Pyramid, octaves_of
from gpuseg.sift._rows import Rows, pack, unpack

CELLS = 4  # along each side
DIRECTIONS = 8
CELL_WIDTH = 3  # in keypoint scales
SAMPLES_PER_CELL = 4
SIDE = (CELLS + 1) * SAMPLES_PER_CELL  # gradients along a side: they vote from up to half a cell outside
LARGEST_ENTRY = 0.2


@full_precision
def keypoints_at(xy: Tensor, scale: Tensor | float, angle: Tensor | float = 0.0) -> Keypoints:
    """Make keypoints at (K, 2) or (B, K, 2) positions of your own. `scale` and `angle` are one for each, or for all.

    >>> keypoints_at(torch.tensor([[4, 7], [9, 2]]), scale=2).scale
    tensor([2., 2.])
    """
    xy = check_tensor("xy", xy).detach().to(torch.float32, copy=True)
    if xy.ndim not in (2, 3) or xy.shape[-1] != 2:
        raise ValueError(f"xy must be (K, 2) or (B, K, 2), got {tuple(xy.shape)}")
    shape = xy.shape[:-1]

    def for_each(name: str, value: Tensor | float) -> Tensor:
        if isinstance(value, Tensor) and value.ndim:
            check_same_device(name, value, "xy", xy)
            if value.shape != shape:
                raise ValueError(f"{name} must be a number or {tuple(shape)}, to match xy, got {tuple(value.shape)}")
        return torch.as_tensor(value, dtype=torch.float32, device=xy.device).detach().expand(shape).clone()

    angle = for_each("angle", angle).remainder_(math.tau).fmod_(math.tau)  # a remainder may round up to 2π
    valid = xy.new_ones(shape, dtype=torch.bool)
    return Keypoints(xy, for_each("scale", scale), angle, xy.new_zeros(shape), xy.new_zeros(*shape, 0), valid)


@full_precision
def describe(pyramid: Pyramid, keypoints: Keypoints, *, normalization: str = "root") -> Keypoints:
    """Return the valid keypoints, in order, with 128 numbers each in OpenCV's layout (Lowe 2004, section 6).

    `"lowe"` scales to unit length, clips at 0.2 and scales again. `"root"` then takes the square root of each
    entry's share of the sum (RootSIFT: Arandjelović and Zisserman 2012). A patch with no gradient gives zeros.

    >>> from gpuseg import sift
    >>> pyramid = sift.gaussian_pyramid(torch.rand(48, 48))
    >>> describe(pyramid, keypoints_at(torch.tensor([[20, 24]]), scale=2)).descriptors.shape
    torch.Size([1, 128])
    """
    check_normalization(normalization)
    octaves = octaves_of(pyramid, differences=False)
    rows = describe_rows(octaves, unpack(keypoints, pyramid.octaves[0]), normalization)
    return pack(rows, len(octaves[0].levels), keypoints.valid.shape[-1], single=pyramid.octaves[0].ndim == 3)


def check_normalization(normalization: str) -> None:
    check_choice("normalization", normalization, ("root", "lowe"))


def describe_rows(octaves: list[Octave], rows: Rows, normalization: str) -> Rows:
    descriptors = rows.xy.new_empty(len(rows.xy), CELLS * CELLS * DIRECTIONS)
    octave_of, layer_of = locate_levels(rows.scale, octaves)
    length = piece_length(rows.xy.device, 100 * SIDE**2)
    for octave, members in groups(octave_of):
        for piece in members.split(length):
            patches = _patches(octaves[octave], layer_of[piece], rows.take(piece))
            descriptors[piece] = _normalize(_histograms(patches), normalization)
    return rows._replace(descriptors=descriptors)


def _patches(octave: Octave, layer: Tensor, rows: Rows) -> Tensor:
    """Sample (N, SIDE + 1, SIDE + 1) patches bilinearly, turned and scaled with each keypoint. Outside is NaN."""
    steps = torch.arange(SIDE + 1, dtype=torch.float32, device=layer.device) - SIDE / 2
    steps = steps * (rows.scale * (CELL_WIDTH / SAMPLES_PER_CELL / octave.step))[:, None]
    cos, sin = steps * rows.angle.cos()[:, None], steps * rows.angle.sin()[:, None]
    centre, limit = rows.xy / octave.step, octave.sizes[rows.item].float() - 2
    x = (centre[:, :1] + cos)[:, None] - sin[:, :, None]
    y = (centre[:, 1:] + sin)[:, None] + cos[:, :, None]
    left, right_share = _split(x, limit[:, 0, None, None])
    top, lower_share = _split(y, limit[:, 1, None, None])

    width = octave.levels.shape[3]
    corner = top.mul_(width).add_(left).add_(octave.start(rows.item, layer)[:, None, None]).flatten()
    flat = octave.levels.view(-1)
    a, b, c, d = (flat[shift:].index_select(0, corner).view_as(x) for shift in (0, 1, width, width + 1))
    return a.lerp_(b, right_share).lerp_(c.lerp_(d, right_share), lower_share)


def _split(position: Tensor, limit: Tensor) -> tuple[Tensor, Tensor]:
    """Return the sample before each position, from 0 to `limit`, and the fraction past it: NaN if there is none."""
    before = position.floor()
    inside = torch.minimum(before.nan_to_num(0), limit).clamp_(min=0)
    fraction = position.sub_(before).masked_fill_((before < 0) | (before > limit), torch.nan)
    return inside.long(), fraction


def _histograms(patches: Tensor) -> Tensor:
    """Return the (N, 128) trilinear histograms of patches. Gradients that touch NaN have no vote."""
    falling, rising = patches[:, 1:, 1:] - patches[:, :-1, :-1], patches[:, :-1, 1:] - patches[:, 1:, :-1]
    length, turns = polar_((rising + falling).nan_to_num_(0), rising.sub_(falling).nan_to_num_(0))  # y points up

    # Slots run from half a turn back to just over half a turn on, and are folded into directions once pooled.
    slot = turns.mul_(DIRECTIONS).add_(DIRECTIONS / 2).clamp_(0, DIRECTIONS - 1e-6).view(len(patches), 1, -1)
    lower, length = slot.long(), length.view_as(slot)
    upper_vote = slot.frac_().mul_(length)
    votes = patches.new_zeros(len(patches), DIRECTIONS + 1, SIDE * SIDE)
    votes[:, 1:].scatter_(1, lower, upper_vote)
    votes.scatter_(1, lower, length.sub_(upper_vote))
    cells = matmul(votes, _cell_weights(patches.device))  # (N, slots, 16)
    cells[:, 0] += cells[:, -1]
    return cells[:, :-1].roll(DIRECTIONS // 2, 1).mT.flatten(1)


@cache
def _cell_weights(device: torch.device) -> Tensor:
    """Return each gradient's (SIDE², 16) share in each cell: bilinear, times a Gaussian of half the window's width."""
    position = (torch.arange(SIDE, dtype=torch.float32, device=device)[:, None] - (SIDE - 1) / 2) / SAMPLES_PER_CELL
    centre = torch.arange(CELLS, dtype=torch.float32, device=device) - (CELLS - 1) / 2
    share = (1 - (position - centre).abs()).clamp(min=0) * torch.exp(-0.5 * (position / (CELLS / 2)) ** 2)
    return torch.kron(share, share)


def _normalize(histograms: Tensor, normalization: str) -> Tensor:
    def divided(values: Tensor, size: Tensor) -> Tensor:
        return values / size[:, None].clamp(min=torch.finfo(torch.float32).tiny)

    clipped = divided(histograms, histograms.norm(dim=1)).clamp_(max=LARGEST_ENTRY)
    if normalization == "lowe":
        return divided(clipped, clipped.norm(dim=1))
    return divided(clipped, clipped.sum(1)).sqrt_()
