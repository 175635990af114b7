"""Dense Lucas-Kanade from coarse to fine, with steps that keep boundaries sharp and blank areas quiet.

Least squares alone smears motion across boundaries and follows noise where there is no texture. So at each level
a pixel also tries other flows (its neighbours', whole shifts, the camera's), and keeps the one that matches best.
"""

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d

from gpuseg._core.neighbours import axis_offsets
from gpuseg.features._filters import differences
from gpuseg.features._flow.dominant_motion import dominant_motion
from gpuseg.features._flow.tuning import TUNING
from gpuseg.features._flow.warping import bordered, halve, median_filter, neighbours, warp, whole_shifts, window_sum

BYTES_PER_PIXEL = 240


def lucas_kanade(first: Tensor, second: Tensor, mask: Tensor | None, noise: float) -> Tensor:
    """Return the (B, 2, H, W) flow between (B, 1, H, W) grey frames. It is zero outside the (B, H, W) mask."""
    pyramid = _pyramid(torch.cat([first, second], dim=1), torch.ones_like(first) if mask is None else mask[:, None])
    flow = torch.zeros_like(pyramid[-1][0])
    for depth, (frames, inside) in reversed(list(enumerate(pyramid))):
        level = _Level(frames, inside, noise, is_masked=mask is not None)
        if depth >= TUNING.search_from_level:
            flow = level.search(flow)
        gaps = TUNING.borrow_gaps if depth else TUNING.borrow_gaps[-1:]
        flow = level.refine(level.borrow(flow, gaps))
        flow = level.refine(flow) if depth else level.borrow(flow, gaps)
        flow = level.follow_camera(flow)
        if depth:
            # A small item in a chunk of larger ones starts from rest at the level where it would start alone.
            is_large_enough = inside.count_nonzero((1, 2, 3)) >= TUNING.least_pixels
            flow = _enlarged(flow * is_large_enough[:, None, None, None], pyramid[depth - 1][0].shape[2:])
    return flow if mask is None else flow.mul_(mask[:, None])


def _pyramid(frames: Tensor, inside: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Return (B, 2, h, w) frames and (B, 1, h, w) floats that are 1 inside the mask, from fine to coarse."""
    levels = [(frames, inside := inside.float())]
    while (coarse := max_pool2d(inside, 2, ceil_mode=True)).shape[2:].numel() >= TUNING.least_pixels:
        frames, inside = halve(frames).div_(halve(inside).clamp_(min=1)).mul_(coarse), coarse
        levels.append((frames, inside))
    return levels


def _enlarged(flow: Tensor, size: torch.Size) -> Tensor:
    """Return the flow on the next finer level, without blending across boundaries."""
    blocks = (2 * flow)[:, :, :, None, :, None].expand(-1, -1, -1, 2, -1, 2)
    return blocks.flatten(4, 5).flatten(2, 3)[..., : size[0], : size[1]].contiguous()


class _Level:
    """Two frames at one size. Each public method takes a finite (B, 2, H, W) flow and returns a better one."""

    def __init__(self, frames: Tensor, inside: Tensor, noise: float, *, is_masked: bool) -> None:
        self.inside, self.mask = inside, inside[:, 0] > 0 if is_masked else None
        detail = frames - self._local_mean(frames, TUNING.window)  # which a change of brightness hardly moves
        self.first, self.second = detail[:, :1].contiguous(), bordered(detail[:, 1:], inside)
        self.dx, self.dy = (torch.add(*differences(self.first, step, self.mask)).mul_(0.5) for step in ((0, 1), (1, 0)))
        self.energy = (self.dx * self.dx).add_(self.dy * self.dy).add_(noise**2)
        slope = self._local_mean((self.dx.abs() + self.dy.abs()).mul_(inside), TUNING.patch)
        self.sensitivity = inside / (slope + noise)
        self.confidence = (slope / (slope + 2 * noise)).square_().mul_(inside)

    def refine(self, flow: Tensor) -> Tensor:
        """Take one Lucas-Kanade step: solve ∇I · step = -residual over each window, by least squares."""
        (u, v), residual = flow.split(1, dim=1), warp(self.second, flow).sub_(self.first)
        # Strong edges count no more than clear ones, and pixels that match badly count less.
        weight = (self.inside / (residual * residual).add_(self.energy)).nan_to_num_(0)
        wx, wy, damping = weight * self.dx, weight * self.dy, TUNING.damping * self.inside
        tensor = (wx * self.dx).add_(damping), wx * self.dy, (wy * self.dy).add_(damping)
        xx, xy, yy = (window_sum(entry, TUNING.window) for entry in tensor)
        determinant = (xx * yy).sub_(xy * xy).clamp_(min=TUNING.damping**2)  # it is less only outside the mask

        def solve(along_x: Tensor, along_y: Tensor) -> Tensor:
            x, y = window_sum(along_x, TUNING.window), window_sum(along_y, TUNING.window)
            return torch.cat([(yy * x).sub_(xy * y), (xx * y).sub_(xy * x)], dim=1).div_(determinant)

        # The step starts from the window's mean flow, unless the window straddles a boundary.
        mean = solve((tensor[0] * u).add_(tensor[1] * v), (tensor[1] * u).add_(tensor[2] * v))
        start = torch.where((mean - flow).abs_().amax(1, keepdim=True) < TUNING.boundary, mean, flow)
        return start.sub_(solve(wx * residual.nan_to_num_(0), wy * residual))

    def borrow(self, flow: Tensor, gaps: tuple[int, ...]) -> Tensor:
        """Give pixels the flow from a gap away where it matches better, which moves boundaries to where they belong."""
        best = self._mismatch(warp(self.second, flow))
        for gap in gaps:
            for offset in axis_offsets(2, gap):
                for candidate in neighbours(flow, offset, self.mask):
                    mismatch = self._mismatch(warp(self.second, candidate))
                    flow, best = torch.where(mismatch < best, candidate, flow), torch.minimum(mismatch, best)
        return median_filter(flow, TUNING.median_gaps, self.mask)

    def search(self, flow: Tensor) -> Tensor:
        """Try every small shift of whole pixels, to find fast objects that are too small for the coarser levels."""
        mismatch, index = self._mismatch(whole_shifts(self.second, TUNING.search_radius)).min(dim=1, keepdim=True)
        side = 2 * TUNING.search_radius + 1
        shift = torch.cat([index % side, index // side], dim=1).float().sub_(TUNING.search_radius)
        return torch.where(TUNING.search_factor * mismatch < self._mismatch(warp(self.second, flow)), shift, flow)

    def follow_camera(self, flow: Tensor) -> Tensor:
        """Give the dominant motion to all pixels whose surroundings do not speak clearly against it."""
        warped = warp(self.second, flow)
        seen = ~warped.isnan()  # the flow of other pixels is a guess
        camera = dominant_motion(flow, self.confidence * seen, self.inside * seen)
        own, shared = self._mismatch(warped), self._mismatch(warp(self.second, camera))
        excess = shared.sub_(own.mul_(TUNING.camera_factor)).sub_(TUNING.camera_margin).mul_(self.inside)
        return torch.where(window_sum(excess, TUNING.window) < 0, camera, flow)

    def _mismatch(self, warped: Tensor) -> Tensor:
        """Return how badly each channel of the warped second frame fits the first, around each pixel."""
        errors = (warped - self.first).abs_().mul_(self.sensitivity).clamp_(max=TUNING.worst_mismatch)
        errors = errors.nan_to_num_(TUNING.unseen_mismatch)
        if self.mask is not None:
            errors *= self.inside
        return window_sum(errors, TUNING.patch).mul_(4.0 ** -len(TUNING.patch))

    def _local_mean(self, values: Tensor, gaps: tuple[int, ...]) -> Tensor:
        return window_sum(values, gaps).div_(window_sum(self.inside, gaps).clamp_(min=1))
