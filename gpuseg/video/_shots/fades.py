"""Finds fades through black or white. A fade may last any time, so five frame numbers are carried between calls."""

import torch
from torch import Tensor

from gpuseg.video._shots.thumbnails import contrast

MARKS = 5  # the latest frame that was: textured, lit, blank, the first blank after a lit one, a cut; or -1
# In 8-bit levels. The gap between blank and lit keeps a dim, flickering scene from fading again and again.
BLANK_CONTRAST, LIT_CONTRAST = 4, 8
BLANK_MARGIN, LIT_MARGIN = 20, 32  # of the mean, from black or white


def fade_middles(
    pictures: Tensor, numbers: Tensor, cuts: Tensor, marks: Tensor, max_flash: int
) -> tuple[Tensor, Tensor]:
    """Return (B, T), the middle of the blank frames at each frame that ends a fade and -1 elsewhere, and new marks.

    `numbers` (T,) are the frames' places in the stream, `pictures` (B, T + 1, C, S, S) have one more frame at the end,
    `cuts` is (B, T) and `marks` (B, MARKS).
    """

    def latest(happens: Tensor, mark: int) -> Tensor:
        """(B, 1 + T): the latest such frame before each frame, and after the last."""
        return torch.cat([marks[:, mark, None], torch.where(happens, numbers, -1)], 1).cummax(1).values

    level, contrasts = pictures[:, :-1].mean((2, 3, 4)), contrast(pictures)
    spread, emerging = contrasts[:, :-1], contrasts[:, 1:] > 1.2 * contrasts[:, :-1]
    textured = spread > LIT_CONTRAST
    last_textured = latest(textured, 0)
    lit = textured | ((level > LIT_MARGIN) & (level < 255 - LIT_MARGIN))
    white = (level > 255 - BLANK_MARGIN) & (last_textured[:, :-1] >= 0)  # only a picture can fade to white
    blank = (spread < BLANK_CONTRAST) & ((level < BLANK_MARGIN) | white)
    last_lit, last_blank = latest(lit, 1), latest(blank, 2)
    first_blank = latest(blank & (last_blank < last_lit)[:, :-1], 3)
    last_cut = latest(cuts, 4)

    began = last_lit[:, :-1]
    ends = lit & (began >= 0) & (last_blank[:, :-1] > began)
    ends &= emerging | (numbers - began > max_flash + 1)  # not a few lost frames
    ends &= last_cut[:, 1:] <= began  # nor reported as a cut already
    middles = (first_blank + last_blank + 1)[:, :-1] // 2
    marks = torch.stack([mark[:, -1] for mark in (last_textured, last_lit, last_blank, first_blank, last_cut)], 1)
    return torch.where(ends, middles, -1), marks
