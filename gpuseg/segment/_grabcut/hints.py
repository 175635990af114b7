"""What the caller of GrabCut says about the object: boxes and scribbles."""

from typing import Any

import torch
from torch import Tensor

from gpuseg._core import inputs
from gpuseg._core.batch import Batch
from gpuseg._core.chunks import Chunk

OBJECT, BACKGROUND = 1, 2


def checked_marks(chunk: Chunk) -> Tensor:
    """Return a chunk's (B, *size) uint8 scribbles, unmarked outside the mask."""
    marks = chunk["scribbles"] if chunk.mask is None else chunk["scribbles"] * chunk.mask
    low, high = torch.stack(marks.aminmax()).tolist()
    if low < 0 or high > BACKGROUND:
        raise ValueError(
            f"scribbles must be 0 (unmarked), 1 (object) or 2 (background), got {low if low < 0 else high}; "
            "build them as object.long() + 2 * background.long()"
        )
    return marks.byte()


def checked_boxes(boxes: Any, batch: Batch) -> Tensor:
    """Return (B, 2, axes) int64 starts and ends, in the order of the images' axes and cut to each image."""
    axes, count, device = batch.spatial_dims, len(batch), batch.device
    corners = _as_numbers(boxes, device)
    single = not batch.is_list and batch.is_single()
    expected = (2 * axes,) if single else (count, 2 * axes)
    fits = corners.shape == (count, 2 * axes) or (count == 1 and corners.shape == (2 * axes,))
    if not (fits or corners.numel() == count == 0):
        order = "x0, y0, x1, y1" if axes == 2 else "x0, y0, z0, x1, y1, z1"
        raise ValueError(f"boxes must have shape {expected}, one ({order}) for each image, got {tuple(corners.shape)}")

    corners = corners.reshape(count, 2, axes)
    sizes = [batch.size(item) for item in range(count)] if batch.is_list else [batch.size()] * count
    extent = torch.tensor(sizes, dtype=torch.float64, device=device).view(count, 1, axes)
    bounds = corners.flip(2).ceil().clamp(min=0).minimum(extent)  # pixel centres from the start up to the end
    ordered = corners.isfinite().all(1) & (corners[:, 0] < corners[:, 1])
    faulty = ~(ordered & (bounds[:, 0] < bounds[:, 1])).all(1)
    if faulty.any():
        item = int(faulty.nonzero()[0])
        name, shown = "boxes" if single else f"boxes[{item}]", [f"{x:g}" for x in corners[item].flatten().tolist()]
        if not ordered[item].all():
            raise ValueError(
                f"{name} must be finite and end after it starts, got ({', '.join(shown)}); "
                "give two corners, x first, and not a width and a height"
            )
        raise ValueError(
            f"{name} must hold a pixel of its image, of size {sizes[item]}, got ({', '.join(shown)}); "
            "give it in pixels, x first"
        )
    return bounds.long()


def _as_numbers(boxes: Any, device: torch.device) -> Tensor:
    """Return a tensor, or sequences of numbers or tensors, as float64."""
    if getattr(getattr(boxes, "format", None), "name", "XYXY") != "XYXY":  # torchvision's BoundingBoxes
        raise ValueError(f"boxes must be in the format XYXY, got {boxes.format.name}; convert them first")
    if isinstance(boxes, Tensor):
        return inputs.check_tensor("boxes", boxes).detach().to(device, torch.float64)
    if isinstance(boxes, list | tuple) and any(isinstance(box, Tensor) or hasattr(box, "ndim") for box in boxes):
        boxes = [_as_numbers(box, device).squeeze().tolist() for box in boxes]
    try:
        return torch.tensor(boxes, dtype=torch.float64, device=device)
    except (TypeError, ValueError, RuntimeError):
        raise TypeError(
            f"boxes must be a tensor or numbers, as many for each image, got a {type(boxes).__name__} that is not"
        ) from None
