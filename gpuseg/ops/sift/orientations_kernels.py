"""Triton twin of `orientations.py`: a program takes a few keypoints, and each square a run of samples at a time."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gpuseg.ops import launch
from gpuseg.ops.launch import kernel
from gpuseg.ops.sift import orientations
from gpuseg.ops.sift.addressing_kernels import load_layout
from gpuseg.ops.sift.polar_kernels import polar_gradient

BINS = tl.constexpr(orientations.BINS)
SMALLEST_VOTE = tl.constexpr(orientations.SMALLEST_VOTE)
RUN = tl.constexpr(128)


def direction_histograms(values: Tensor, layouts: Tensor, centre: Tensor, radius: Tensor, window: Tensor) -> Tensor:
    count, together = len(centre), launch.BLOCK_SIZE // RUN.value
    histograms = torch.zeros(count, orientations.BINS, dtype=torch.int32, device=values.device)
    if count:
        tensors = (tensor.contiguous() for tensor in (layouts, centre, radius, window))
        arguments = count, values, *tensors, window.shape[1], orientations.full_vote(window), histograms
        _direction_histograms[(-(-count // together),)](*arguments, KEYPOINTS=together, enable_fp_fusion=False)
    return histograms


@triton.jit
def _votes(
    first: tl.tensor, values: tl.tensor, layout: tl.tensor, centre: tl.tensor, radius: tl.tensor, window: tl.tensor
) -> tl.tensor:
    """Return the votes and turns of the squares' samples from `first` on, in raster order."""
    start, row_stride, _, width, height = layout
    sample, side = first + tl.arange(0, RUN)[None, :], 2 * radius + 1
    down, across = sample // side - radius, sample % side - radius
    x, y = centre[0] + across, centre[1] + down
    active = (down <= radius) & (x > 0) & (x < width - 1) & (y > 0) & (y < height - 1)  # idle layouts are empty
    place = values + start + y * row_stride + x
    right = tl.load(place + 1, mask=active, other=0)
    along_x = right - tl.load(place - 1, mask=active, other=0)
    along_y = tl.load(place + row_stride, mask=active, other=0) - tl.load(place - row_stride, mask=active, other=0)
    length, turns = polar_gradient(along_x, along_y, right, active)
    length *= tl.load(window + tl.abs(across), mask=active, other=0)
    return length * tl.load(window + tl.abs(down), mask=active, other=0), turns


@kernel
def _direction_histograms(
    count: tl.int64,
    values: tl.tensor,
    layouts: tl.tensor,
    centres: tl.tensor,
    radii: tl.tensor,
    windows: tl.tensor,
    window_length: tl.int64,
    full_vote: tl.float32,
    histograms: tl.tensor,
    KEYPOINTS: tl.constexpr,
) -> None:
    keypoint = tl.program_id(0).to(tl.int64) * KEYPOINTS + tl.arange(0, KEYPOINTS)[:, None]
    active = keypoint < count
    layout = load_layout(layouts, keypoint, active)
    x = tl.load(centres + 2 * keypoint, mask=active, other=0)
    y = tl.load(centres + 2 * keypoint + 1, mask=active, other=0)
    radius = tl.load(radii + keypoint, mask=active, other=0).to(tl.int32)
    window = windows + keypoint * window_length
    side = 2 * tl.max(radius) + 1

    largest = tl.full((KEYPOINTS, RUN), SMALLEST_VOTE, tl.float32)
    first = 0
    while first < side * side:
        largest = tl.maximum(largest, _votes(first, values, layout, (x, y), radius, window)[0])
        first += RUN
    unit = tl.div_rn(1.0, tl.max(largest, 1, keep_dims=True)) * full_vote

    first = 0
    while first < side * side:
        votes, turns = _votes(first, values, layout, (x, y), radius, window)
        whole, slot = (votes * unit).to(tl.int32), (turns * BINS + (BINS + 0.5)).to(tl.int32) % BINS
        tl.atomic_add(histograms + keypoint * BINS + slot, whole, mask=whole > 0, sem="relaxed")
        first += RUN
