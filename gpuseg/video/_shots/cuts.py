"""Decides which frames of a run of thumbnails follow a hard cut. Each decision reads a fixed window of frames."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from gpuseg.video._shots.thumbnails import aligned_difference, changed_shares, contrast, detail, difference, likeness


class _Neighbours(NamedTuple):
    """The changes that a change is compared with."""

    radius: int  # how many on each side
    rank: int  # which of them, from the largest, is the usual one: those above it may be cuts too


NEAR = _Neighbours(radius=3, rank=3)  # leaves room for short shots
FAR = _Neighbours(radius=8, rank=2)  # sees past repeated frames
LEAST_CHANGE, LEAST_SHARE = 5, 0.15  # a cut changes that share of the frame by that many levels
NOISE = 0.5  # levels of change that any frame may have
GLARE, GLARE_SHARE = 225, 0.35  # a flash takes that share more of the frame above that level


def context(max_flash: int) -> tuple[int, int]:
    """Return how many frames before and after a frame decide whether it follows a cut."""
    return max(FAR.radius, max_flash) + 1 + 2 * max_flash, max(FAR.radius, max_flash) + max_flash


def unflashed(pictures: Tensor, present: Tensor, max_flash: int) -> Tensor:
    """Return (B, T): each frame's own place, or for one washed out by a flash, that of the frame before the flash."""
    glare = (pictures.mean(2) > GLARE).double().mean((2, 3)) * present
    padded = pad(glare, (max_flash, max_flash))
    lasting = padded.unfold(1, max_flash + 1, 1).amin(2).unfold(1, max_flash + 1, 1).amax(2)  # an opening in time
    places = torch.arange(len(present), device=pictures.device)
    return (places * (glare - lasting < GLARE_SHARE)).cummax(1).values


def hard_cuts(pictures: Tensor, source: Tensor, present: Tensor, max_flash: int, threshold: float) -> Tensor:
    """Return (B, T - context) bool, for the frames that have their whole context.

    `pictures` (B, T, C, S, S) are taken from the places `source` (B, T); `present` (T,) is False beyond the stream.
    """
    before, after = context(max_flash)
    judged = pictures[:, before - 1 : -after]
    shares = changed_shares(judged[:, :-1], judged[:, 1:], LEAST_CHANGE)
    large = shares.sum(0) > LEAST_SHARE
    if not large.any():  # a quiet scene needs nothing more
        return large

    margin = max(FAR.radius, max_flash)
    span = slice(before - margin - 1, pictures.shape[1] - after + margin)
    pictures, source = pictures[:, span], source[:, span]
    present, details = present[source], detail(pictures)
    cuts, limit, still = _suspects(pictures, details, present, source.diff() > 1, shares, margin, threshold)
    cuts &= large

    suspect = stream, frame = cuts.nonzero().unbind(1)
    if len(stream):  # it is no cut if the picture comes back
        near = stream[:, None], frame[:, None] + margin + torch.arange(-max_flash, max_flash + 2, device=cuts.device)
        cuts[suspect] = _likeness_across(pictures[near], details[near], present[near], still[suspect]) < limit[suspect]
    return cuts


def _suspects(
    pictures: Tensor, details: Tensor, present: Tensor, skips: Tensor, shares: Tensor, margin: int, threshold: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Judge the T - 1 changes from frame to frame, but for `margin` at each end.

    `skips` marks the changes over a flash, and `shares` are the `changed_shares` of those judged.
    Returns which look like cuts, the likeness that a cut must stay under, and whether the camera is at rest around.
    """
    own, exists = slice(margin, -margin), present[:, :-1] & present[:, 1:]

    def excess(changes: Tensor, floor: float, neighbours: _Neighbours) -> Tensor:
        """Return each change over the usual one around it."""
        radius, rank = neighbours
        windows = (changes * exists).unfold(1, 2 * margin + 1, 1)
        around = torch.cat([windows[..., margin - radius : margin], windows[..., margin + 1 : margin + 1 + radius]], 2)
        return windows[..., margin] / (around.topk(rank).values[..., -1] + floor)

    a, b = pictures[:, :-1], pictures[:, 1:]
    plain, aligned = difference(a, b), aligned_difference(a, b)
    ranked = pictures[..., ::2, ::2].flatten(3).sort().values[..., None]
    colors = difference(ranked[:, :-1], ranked[:, 1:])  # between histograms, so blind to motion
    still = (excess(plain, NOISE, FAR) > 5) & ~skips[:, own]
    alike = likeness(details[:, :-1], details[:, 1:], pad(still, (margin, margin)))

    jump = excess(aligned, NOISE, NEAR)
    sudden = (jump > 1.6) | ((jump > 1.15) & (excess(1 - alike, 0.01, NEAR) > 1.4))
    # During a flash the camera may move further than alignment reaches.
    sudden = torch.where(skips[:, own], excess(plain, NOISE, NEAR) > 1.6, sudden)
    sudden |= still | (excess(colors, 2 * NOISE, NEAR) > 4)

    # A change unlike any around it is a cut even if an overlay stays; one among many, as in animation, must be total.
    isolation = excess(aligned, NOISE, FAR) * ~skips[:, own]
    # Simple pictures correlate well by chance, but neither light nor an overlay changes the whole frame both ways.
    rearranged = (isolation > 5) & (shares.sum(0) > 0.75) & (shares.amin(0) > LEAST_SHARE)
    limit = threshold * (0.4 + 0.35 * isolation).clamp_(0.75, 1.3).masked_fill_(rearranged, 1.6)
    return sudden & (alike[:, own] < limit), limit, still


def _likeness_across(pictures: Tensor, details: Tensor, present: Tensor, still: Tensor) -> Tensor:
    """Given (N, 2R, ...) frames, return the best likeness of two, one from each half, that are at most R apart."""
    half = pictures.shape[1] // 2
    later, earlier = torch.triu_indices(half, half, device=pictures.device)
    later = later + half
    alike = likeness(details[:, earlier], details[:, later], still[:, None])
    # Pictures without detail, such as plain cards, can only be compared by their colours.
    bare, spread = details.square().mean((2, 3, 4)) < 0.05, contrast(pictures)
    apart = difference(pictures[:, earlier], pictures[:, later]) / (spread[:, earlier] + spread[:, later] + 16)
    alike = torch.where(bare[:, earlier] & bare[:, later], alike.maximum(1 - apart), alike)
    return (alike * (present[:, earlier] & present[:, later])).amax(1)
