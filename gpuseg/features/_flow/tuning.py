"""Optical flow's tuned constants.

Lengths are in pixels of a level. A mismatch is a difference in grey over the local slope, so roughly a length too.
"""

from typing import NamedTuple


class Tuning(NamedTuple):
    # Least squares
    least_pixels: int = 64  # in a level of the pyramid: fewer would match by chance
    window: tuple[int, ...] = (1, 1, 2, 4)  # gaps of `window_sum`: 9 pixels, which usually hold edges both ways
    damping: float = 0.03  # of a clear edge's pull, towards the flow so far: without it, blank areas divide by 0
    boundary: float = 0.5  # pixels from its window's mean, past which a flow is not averaged with the others

    # Other flows that a pixel tries
    patch: tuple[int, ...] = (1, 1, 2)  # gaps: flows are compared over 5 pixels, which keeps boundaries sharp
    unseen_mismatch: float = 0.5  # of a pixel that leaves the image or the mask: the pan tests fail at 0 and at 4
    worst_mismatch: float = 4.0  # so that a few occluded pixels do not decide for a patch
    borrow_gaps: tuple[int, ...] = (8, 3)  # pixels to the neighbours that lend their flow; at full size, the last
    median_gaps: tuple[int, ...] = (1, 2)  # pixels, for the median that removes lone wrong choices
    search_radius: int = 6  # pixels: 24 at full size, for fast objects that the coarser levels do not show
    search_from_level: int = 2  # a quarter of the size, where trying every shift is cheap
    search_factor: float = 1.6  # times better that a shift must match, since the best of so many is good by chance

    # The camera's motion
    stride: int = 4  # pixels between samples: six parameters need few
    tolerances: tuple[float, ...] = (4, 2, 1, 0.5, 0.25)  # pixels off a fit that weigh 1/4: for the published errors
    least_spread: float = 0.5  # of the variance in x or y: less is an object, which must not move a blank background
    camera_factor: float = 1.2  # times worse that it may match, since a pixel's own flow also fits the noise
    camera_margin: float = 0.08  # mismatch on top of that, which the tests of a blank sky and background need


TUNING = Tuning()
