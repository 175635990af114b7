"""Triton twins of `survey.py`."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gpuseg.ops.launch import THREAD_PER_LANE, gather, kernel, lanes, launch
from gpuseg.ops.video import survey

MOVING, NEAR_WEIGHT, CHANCE = map(tl.constexpr, (survey.MOVING, survey.NEAR_WEIGHT, survey.CHANCE))
OBJECT_SEAM, GHOST_SEAM, RESTLESS = map(tl.constexpr, (survey.OBJECT_SEAM, survey.GHOST_SEAM, survey.RESTLESS))
LEAST_LIGHT, MOST_LIGHT, TEXTURE_ERROR = map(tl.constexpr, (*survey.DIMMED, survey.TEXTURE_ERROR))


def seam_votes(samples: Tensor, previous: Tensor, scene: Tensor, tolerance: Tensor) -> Tensor:
    channels, streams, height, width = samples.shape
    votes = samples.new_empty(6, streams, height, width, dtype=torch.int32)
    inputs = (tensor.contiguous() for tensor in (samples, previous, scene, tolerance))
    launch(_seam_votes, votes[0].numel(), *inputs, votes, height, width, CHANNELS=channels, num_warps=THREAD_PER_LANE)
    return votes


def objects_and_ghosts(votes: Tensor, near: Tensor, far: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    maps = votes.new_empty(3, *votes.shape[1:], dtype=torch.bool)
    launch(_objects_and_ghosts, maps[0].numel(), votes.contiguous(), near.contiguous(), far.contiguous(), maps)
    return maps[0], maps[1], maps[2]


def shadow_votes(samples: Tensor, scene: Tensor, slack: Tensor, stride: int) -> Tensor:
    votes = samples.new_empty(samples.shape[1:], dtype=torch.int32)
    inputs = (tensor.contiguous() for tensor in (samples, scene, slack))
    launch(_shadow_votes, votes.numel(), *inputs, votes, *samples.shape[2:], stride, CHANNELS=len(samples))
    return votes


@triton.jit
def _apart(a: tl.tensor, b: tl.tensor, plane: tl.tensor, active: tl.tensor, CHANNELS: tl.constexpr) -> tl.tensor:
    """Return the largest difference in any channel between the samples at two pointers."""
    largest = tl.zeros(active.shape, tl.float32)
    for channel in range(CHANNELS):
        here, there = tl.load(a + channel * plane, active, 0), tl.load(b + channel * plane, active, 0)
        largest = tl.maximum(largest, tl.abs(here - there))
    return largest


@triton.jit
def _seam(
    picture: tl.tensor, outward: tl.tensor, plane: tl.tensor, active: tl.tensor, CHANNELS: tl.constexpr
) -> tl.tensor:
    """Return across - outside, inside - outside and outside, for an outline just `outward` of these samples."""
    inside = tl.minimum(_apart(picture - outward, picture, plane, active, CHANNELS), 255).to(tl.int32)
    across = tl.minimum(_apart(picture, picture + outward, plane, active, CHANNELS), 255).to(tl.int32)
    outside = tl.minimum(_apart(picture + outward, picture + 2 * outward, plane, active, CHANNELS), 255).to(tl.int32)
    return across - outside, inside - outside, outside


@kernel
def _seam_votes(
    count: tl.int64,
    samples: tl.tensor,
    previous: tl.tensor,
    scene: tl.tensor,
    tolerances: tl.tensor,
    votes: tl.tensor,
    height: tl.int64,
    width: tl.int64,
    CHANNELS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    index, active = lanes(count, BLOCK)
    row, column = index // width % height, index % width
    tolerance = gather(tolerances, index // (height * width), active)
    now, known = samples + index, scene + index
    changed = _apart(now, known, count, active, CHANNELS) > tolerance
    zero = tl.full((BLOCK,), 0, tl.int32)
    frame_across, scene_across, frame_inside, scene_inside, scene_outside = zero, zero, zero, zero, zero
    for axis in tl.static_range(2):
        step, place, length = (width, row, height) if axis else (1, column, width)
        fits = active & (place > 0) & (place < length - 2)
        before = _apart(now - step, known - step, count, fits, CHANNELS) > tolerance
        after = _apart(now + step, known + step, count, fits, CHANNELS) > tolerance
        beyond = _apart(now + 2 * step, known + 2 * step, count, fits, CHANNELS) > tolerance
        ends, begins = changed & ~after & ~beyond, after & ~changed & ~before
        outline, inner, outward = fits & (ends | begins), tl.where(ends, 0, step), tl.where(ends, step, -step)
        across, inside, _ = _seam(now + inner, outward, count, outline, CHANNELS)
        frame_across, frame_inside = frame_across + across, frame_inside + inside
        across, inside, outside = _seam(known + inner, outward, count, outline, CHANNELS)
        scene_across, scene_inside = scene_across + across, scene_inside + inside
        scene_outside += outside
    moves = _apart(now, previous + index, count, active, CHANNELS) > tolerance
    stillness = tl.where(changed, tl.where(moves, -MOVING, 1), 0)
    planes = frame_across, scene_across, frame_inside, scene_inside, scene_outside, stillness
    for plane in tl.static_range(6):
        tl.store(votes + plane * count + index, planes[plane], active)


@triton.jit
def _total(near: tl.tensor, far: tl.tensor, index: tl.tensor, active: tl.tensor) -> tl.tensor:
    return tl.abs(gather(far, index, active) + NEAR_WEIGHT * gather(near, index, active)).to(tl.float32)


@kernel
def _objects_and_ghosts(
    count: tl.int64, votes: tl.tensor, near: tl.tensor, far: tl.tensor, maps: tl.tensor, BLOCK: tl.constexpr
) -> None:
    index, active = lanes(count, BLOCK)
    chance = _total(near, far, index + 4 * count, active) * CHANCE
    in_frame = _total(near, far, index, active) + _total(near, far, index + 2 * count, active) + chance
    in_scene = _total(near, far, index + count, active) + _total(near, far, index + 3 * count, active) + chance
    stillness = gather(near, index + 5 * count, active)
    ghost = (in_scene > in_frame * GHOST_SEAM) & (stillness > 0)
    still = (stillness > 0) | ((gather(votes, index + 5 * count, active) > 0) & (stillness > RESTLESS))
    tl.store(maps + index, in_frame > in_scene * OBJECT_SEAM, active)
    tl.store(maps + count + index, ghost, active)
    tl.store(maps + 2 * count + index, still & ~ghost, active)


@triton.jit
def _lit(
    samples: tl.tensor, scene: tl.tensor, index: tl.tensor, plane: tl.tensor, active: tl.tensor, CHANNELS: tl.constexpr
) -> tl.tensor:
    """Return the brightness of the frame and of the scene, their ratio, and whether that counts as dimmed."""
    grey, scene_grey = gather(samples, index, active), gather(scene, index, active)
    for channel in range(1, CHANNELS):
        grey += gather(samples, index + channel * plane, active)
        scene_grey += gather(scene, index + channel * plane, active)
    scene_grey = tl.maximum(scene_grey, 1.0)
    light = tl.div_rn(grey, scene_grey)
    return grey, scene_grey, light, active & (light > LEAST_LIGHT) & (light < MOST_LIGHT)


@kernel
def _shadow_votes(
    count: tl.int64,
    samples: tl.tensor,
    scene: tl.tensor,
    slacks: tl.tensor,
    votes: tl.tensor,
    height: tl.int64,
    width: tl.int64,
    stride: tl.int64,
    CHANNELS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    index, active = lanes(count, BLOCK)
    row, column = index // width % height, index % width
    slack = gather(slacks, index // (height * width), active)
    grey, scene_grey, light, dimmed = _lit(samples, scene, index, count, active, CHANNELS)
    total = tl.full((BLOCK,), 0, tl.float32)
    for axis in tl.static_range(2):
        step, place, length = (width, row, height) if axis else (1, column, width)
        fits = dimmed & (place + stride < length)
        next_grey, next_scene_grey, _, both_dimmed = _lit(samples, scene, index + stride * step, count, fits, CHANNELS)
        texture = next_grey - grey
        error = tl.abs((next_scene_grey - scene_grey) * light - texture)
        vote = tl.minimum(tl.maximum(tl.abs(texture) * TEXTURE_ERROR + slack - error, -255.0), 255.0)
        total += tl.where(both_dimmed, vote, 0.0)
    tl.store(votes + index, total.to(tl.int32), active)
