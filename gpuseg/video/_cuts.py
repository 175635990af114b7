"""Decides which frames of a run of thumbnails follow a hard cut. Each decision reads a fixed window of frames."""

import torch
from torch import Tensor

from gpuseg.video._thumbnails import aligned_difference, changed_share, contrast, detail, difference, likeness

NEAR, FAR = 3, 8  # changes on each side that a change is compared with
LEAST_CHANGE, LEAST_SHARE = 5, 0.15  # a cut changes that share of the frame by that many levels
NOISE = 0.5  # levels of change that any frame may have
GLARE, GLARE_SHARE = 225, 0.35  # a flash takes that share more of the frame above that level


def context(max_flash: int) -> tuple[int, int]:
    """Return how many frames before and after a frame decide whether it follows a cut."""
    return max(FAR, max_flash) + 1 + 2 * max_flash, max(FAR, max_flash) + max_flash


def unflashed(pictures: Tensor, present: Tensor, max_flash: int) -> Tensor:
    """Return (B, T): each frame's own place, or for one washed out by a flash, that of the frame before the flash."""
    glare = (pictures.mean(2) > GLARE).double().mean((2, 3)) * present
    padded = torch.nn.functional.pad(glare, (max_flash, max_flash))
    lasting = padded.unfold(1, max_flash + 1, 1).amin(2).unfold(1, max_flash + 1, 1).amax(2)  # an opening in time
    places = torch.arange(len(present), device=pictures.device)
    return (places * (glare - lasting < GLARE_SHARE)).cummax(1).values


def hard_cuts(pictures: Tensor, source: Tensor, present: Tensor, max_flash: int, threshold: float) -> Tensor:
    """Return (B, T - context) bool, for the frames that have their whole context.

    `pictures` (B, T, C, S, S) are taken from the places `source` (B, T); `present` (T,) is False beyond the stream.
    """
    before, after = context(max_flash)
    reach = max(FAR, max_flash) + 1
    span = slice(before - reach, pictures.shape[1] - after + reach - 1)
    pictures, source = pictures[:, span], source[:, span]
    present, details = present[source], detail(pictures)
    exists = present[:, :-1] & present[:, 1:]  # (B, T - 1), as is each measure of the change to the next frame
    own = slice(reach - 1, 1 - reach)

    def excess(changes: Tensor, floor: float, radius: int = NEAR, rank: int = 3) -> Tensor:
        """Return each change over the `rank`-th largest around it, since the larger ones may be cuts too."""
        windows = (changes * exists).unfold(1, 2 * reach - 1, 1).roll(radius + 1 - reach, 2)
        around = torch.cat([windows[..., :radius], windows[..., radius + 1 : 2 * radius + 1]], 2)
        return windows[..., radius] / (around.topk(rank).values[..., -1] + floor)

    a, b = pictures[:, :-1], pictures[:, 1:]
    aligned, alike = aligned_difference(a, b), likeness(details[:, :-1], details[:, 1:])
    ranked = pictures[..., ::2, ::2].flatten(3).sort().values[..., None]
    colors = difference(ranked[:, :-1], ranked[:, 1:])  # between histograms, so blind to motion

    jump = excess(aligned, NOISE)
    sudden = (jump > 1.6) | ((jump > 1.15) & (excess(1 - alike, 0.01) > 1.4))
    skips = source.diff()[:, own] > 1  # during a flash the camera may move further than alignment reaches
    sudden = torch.where(skips, excess(difference(a, b), NOISE) > 1.6, sudden) | (excess(colors, 2 * NOISE) > 4)
    sudden &= changed_share(a[:, own], b[:, own], LEAST_CHANGE) > LEAST_SHARE
    isolated = (excess(aligned, NOISE, FAR, rank=2) > 2.5) & ~skips
    limit = threshold * (1 + 0.4 * isolated.double())

    cuts = sudden & (alike[:, own] < limit)
    stream, frame = cuts.nonzero().unbind(1)
    if len(stream):
        near = stream[:, None], frame[:, None] + reach + torch.arange(-max_flash - 1, max_flash + 1, device=a.device)
        cuts[stream, frame] = _likeness_across(pictures[near], details[near], present[near]) < limit[stream, frame]
    return cuts


def _likeness_across(pictures: Tensor, details: Tensor, present: Tensor) -> Tensor:
    """Given (N, 2R, ...) frames, return the best likeness of two, one from each half, that are at most R apart."""
    half = pictures.shape[1] // 2
    later, earlier = torch.triu_indices(half, half, device=pictures.device)
    later = later + half
    alike = likeness(details[:, earlier], details[:, later])
    # Pictures without detail, such as plain cards, can only be compared by their colours.
    bare, spread = details.square().mean((2, 3, 4)) < 0.05, contrast(pictures)
    apart = difference(pictures[:, earlier], pictures[:, later]) / (spread[:, earlier] + spread[:, later] + 16)
    alike = torch.where(bare[:, earlier] & bare[:, later], alike.maximum(1 - apart), alike)
    return (alike * (present[:, earlier] & present[:, later])).amax(1)
