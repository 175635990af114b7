"""The affine motion that most of an image shares, which is usually the camera's."""

import torch
from torch import Tensor

STRIDE = 4  # pixels between samples
TOLERANCES = (4, 2, 1, 0.5, 0.25)  # in pixels: how far from one fit a sample counts half in the next
UNIT = 1024  # terms are summed as whole multiples of its reciprocal, so their order does not matter


def dominant_motion(flow: Tensor, confidence: Tensor) -> Tensor:
    """Fit an affine motion to (B, 2, H, W) flow by reweighted least squares, and return it in that shape.

    Pixels count by their (B, 1, H, W) `confidence`, from 0 to 1. With none, the motion is zero.
    """
    y, x = (torch.arange(length, dtype=torch.float32, device=flow.device) for length in flow.shape[2:])
    samples, confidence = flow[..., ::STRIDE, ::STRIDE], confidence[..., ::STRIDE, ::STRIDE] * UNIT
    xs, ys = x[::STRIDE].expand_as(confidence), y[::STRIDE, None].expand_as(confidence)
    values = torch.cat([xs, ys, samples], dim=1)
    terms = torch.cat([torch.ones_like(xs), values, values * xs, values * ys], dim=1)

    model = _fit(terms, confidence)
    for tolerance in TOLERANCES:
        error = (samples - _evaluate(model, xs, ys)).mul_(1 / tolerance).square_()
        model = _fit(terms, confidence / (1 + error[:, :1] + error[:, 1:]).square_())
    return _evaluate(model, x, y[:, None])


def _fit(terms: Tensor, weights: Tensor) -> tuple[Tensor, ...]:
    """Return the motion at the origin and its slopes along x and y, each (B, 2, 1, 1)."""
    sums = (terms * weights.round()).long().sum((2, 3), keepdim=True).double()
    mean, with_x, with_y = (sums[:, 1:] / sums[:, :1].clamp(min=1)).split(4, dim=1)  # each of x, y, dx, dy
    with_x, with_y = with_x - mean * mean[:, :1], with_y - mean * mean[:, 1:2]  # now covariances
    xx, xy, yy = with_x[:, :1] + 1, with_x[:, 1:2], with_y[:, 1:2] + 1  # the 1 keeps samples in a line solvable
    determinant = (xx * yy - xy * xy).clamp_(min=1)
    along_x = (yy * with_x[:, 2:] - xy * with_y[:, 2:]) / determinant
    along_y = (xx * with_y[:, 2:] - xy * with_x[:, 2:]) / determinant
    origin = mean[:, 2:] - along_x * mean[:, :1] - along_y * mean[:, 1:2]
    return origin.float(), along_x.float(), along_y.float()


def _evaluate(model: tuple[Tensor, ...], x: Tensor, y: Tensor) -> Tensor:
    origin, along_x, along_y = model
    return origin + along_x * x + along_y * y
