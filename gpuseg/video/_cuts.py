"""Decides which frames of a run of thumbnails follow a hard cut. Each decision reads a fixed window of frames."""

import torch
from torch import Tensor

from gpuseg.video._thumbnails import aligned_difference, changed_share, contrast, detail, difference, likeness

NEAR, FAR = 3, 8  # changes on each side that a change is compared with
LEAST_CHANGE, LEAST_SHARE = 5, 0.15  # a cut changes that share of the frame by that many levels
GLARE, GLARE_SHARE = 225, 0.35  # a flash takes that share more of the frame above that level


def context(max_flash: int) -> tuple[int, int]:
    """Return how many frames before and after a frame decide whether it follows a cut."""
    return FAR + 1 + 2 * max_flash, max(FAR, max_flash) + max_flash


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
    span = slice(before - FAR - 1, pictures.shape[1] - after + FAR)
    shown, places = pictures[:, span], source[:, span]
    a, b = shown[:, :-1], shown[:, 1:]
    exists = present[places[:, :-1]] & present[places[:, 1:]]
    plain, aligned = difference(a, b) * exists, aligned_difference(a, b) * exists
    ranked = shown[..., ::2, ::2].flatten(3).sort().values[..., None]
    colors = difference(ranked[:, :-1], ranked[:, 1:]) * exists  # between histograms, so blind to motion

    own = slice(FAR, -FAR)
    skips = (places.diff() > 1)[:, own]  # over a flash the camera may have moved further than alignment reaches
    sudden = torch.where(skips, _excess(plain, NEAR, 3), _excess(aligned, NEAR, 3)) > 1.6
    sudden |= _excess(colors, NEAR, 3) > 4
    sudden &= exists[:, own] & (changed_share(a[:, own], b[:, own], LEAST_CHANGE) > LEAST_SHARE)
    isolated = (_excess(aligned, FAR, 2) > 2.5) & ~skips

    stream, frame = sudden.nonzero().unbind(1)
    if len(stream):
        alike = _likeness_across(pictures, present[source], stream, frame + before, max_flash)
        sudden[stream, frame] = alike < threshold * torch.where(isolated[stream, frame], 1.4, 1.0)
    return sudden


def _excess(changes: Tensor, radius: int, rank: int) -> Tensor:
    """Return each change but the outer `FAR` over the `rank`-th largest around it, as those above may be cuts too."""
    windows = changes.unfold(1, 2 * FAR + 1, 1)
    around = torch.cat([windows[..., FAR - radius : FAR], windows[..., FAR + 1 : FAR + 1 + radius]], 2)
    return windows[..., FAR] / (around.topk(rank).values[..., -1] + 1)


def _likeness_across(pictures: Tensor, present: Tensor, stream: Tensor, frame: Tensor, max_flash: int) -> Tensor:
    """Return the best likeness of a frame before `frame` and one from it on, with at most `max_flash` between."""
    reach = max_flash + 1
    window = stream[:, None], frame[:, None] + torch.arange(-reach, reach, device=frame.device)
    near, present = pictures[window], present[window]
    details = detail(near)
    later, earlier = torch.tril_indices(reach, reach, device=frame.device)
    later = later + reach
    alike = likeness(details[:, earlier], details[:, later])
    # Pictures without detail, such as plain cards, can only be compared by their colours.
    bare = details.square().mean((2, 3, 4)) < 0.1
    spread = contrast(near)
    apart = difference(near[:, earlier], near[:, later]) / (spread[:, earlier] + spread[:, later] + 16)
    alike = torch.where(bare[:, earlier] & bare[:, later], alike.maximum(1 - apart), alike)
    return (alike * (present[:, earlier] & present[:, later])).amax(1)
