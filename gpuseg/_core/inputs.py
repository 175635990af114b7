"""Checks that bring one image, mask or label tensor into its batched form."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

WHITE = {torch.bool: 1, torch.uint8: 255, torch.uint16: 65535}  # floats have 1 as white
LARGEST_VALUE = 1e15  # squared differences in 8-bit units stay finite in float32


def check_device(name: str, device: torch.device) -> None:
    if device.type == "mps":
        raise ValueError(
            f"{name} is on {device}, and Apple's MPS has no float64, which gpuseg needs; "
            'use the CPU, with .cpu() or device="cpu", and move the result back with .to("mps")'
        )


def check_tensor(name: str, value: object) -> Tensor:
    """Return `value` as a plain tensor, without a subclass such as torchvision's `Image`."""
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a torch.Tensor, got {type(value).__name__}; convert it with torch.as_tensor")
    check_device(name, value.device)
    return value if type(value) is Tensor else value.as_subclass(Tensor)


def check_integer_tensor(name: str, value: object) -> Tensor:
    tensor = check_tensor(name, value)
    if tensor.is_floating_point() or tensor.is_complex():
        raise TypeError(f"{name} must hold integers, got {tensor.dtype}; convert it with .long()")
    return tensor


def check_same_device(name: str, tensor: Tensor, other_name: str, other: Tensor) -> None:
    if tensor.device != other.device:
        raise ValueError(
            f"{name} is on {tensor.device} and {other_name} on {other.device}; move one of them with .to()"
        )


def check_aligned(name: str, tensor: Tensor, shape: Sequence[int], lead_name: str, lead: Tensor) -> None:
    """Check that a tensor has the `shape` that goes with `lead`, and is on its device."""
    if tensor.shape != tuple(shape):
        raise ValueError(f"{name} must have shape {tuple(shape)} to match {lead_name}, got {tuple(tensor.shape)}")
    check_same_device(name, tensor, lead_name, lead)


def check_list(name: str, value: object, lead_name: str, count: int) -> list:
    """Return an argument that goes with a list of `count` items."""
    if not isinstance(value, list | tuple):
        raise TypeError(f"{name} must be a list, as {lead_name} is, got {type(value).__name__}")
    if len(value) != count:
        raise ValueError(f"{name} must have {count} items, as {lead_name} has, got {len(value)}")
    return list(value)


def paired(name: str, value: object, lead_name: str, lead: Any) -> list[tuple[str, Any, Any]]:
    """Return an argument beside `lead`, item by item if that is a list, each after the suffix of its name.

    >>> paired("mask", "M", "images", "I"), paired("mask", ["M"], "images", ["I"])
    ([('', 'M', 'I')], [('[0]', 'M', 'I')])
    """
    if not isinstance(lead, list | tuple):
        return [("", value, lead)]
    values = check_list(name, value, lead_name, len(lead))
    return [(f"[{item}]", one, lead[item]) for item, one in enumerate(values)]


def check_known_range(name: str, values: Tensor) -> None:
    if values.dtype not in WHITE and not values.is_floating_point():
        raise TypeError(
            f"{name} has dtype {values.dtype}, whose range is unknown; pass uint8, uint16, bool, "
            f"or floats with 1 as white, such as {name}.float() / 255"
        )


def check_finite(name: str, values: Tensor, *, can_mask: bool = True) -> None:
    """Refuse floats that are not finite, or too large to square. Waits once for the device."""
    if not values.is_floating_point() or not values.numel():
        return
    # `aminmax` would copy strided values.
    low, high = values.aminmax() if values.is_contiguous() else (values.amin(), values.amax())
    largest = torch.maximum(-low, high).item()
    if not largest <= LARGEST_VALUE:
        found = f"a value of magnitude {largest:.3g}" if largest < torch.inf else "NaN or infinity"
        raise ValueError(
            f"{name} must be finite and within ±{LARGEST_VALUE:g}, got {found}; "
            "replace those pixels (torch.nan_to_num)" + (", or leave them out with mask=" if can_mask else "")
        )


def batched_images(name: str, value: object) -> tuple[Tensor, bool]:
    """Return images as (B, C, H, W) or (B, C, D, H, W), and whether the batch axis was added."""
    images = check_tensor(name, value)
    shape = tuple(images.shape)
    if not 2 <= len(shape) <= 5:
        raise ValueError(f"{name} must be (H, W), (C, H, W), (B, C, H, W) or (B, C, D, H, W), got {shape}")
    check_known_range(name, images)
    if len(shape) > 2 and shape[-1] <= 4 < min(shape[-3:-1]):
        raise ValueError(
            f"{name} of shape {shape} looks channels-last; put the channels first with "
            f"{name}.movedim(-1, {-4 if len(shape) == 5 else -3}), or permute"
        )
    single = len(shape) < 4
    images = images[(None,) * (4 - len(shape))] if single else images
    if 0 in images.shape[1:]:
        raise ValueError(f"{name} must have at least one channel and one pixel, got shape {shape}")
    return images, single


def batched_labels(name: str, value: object) -> tuple[Tensor, bool]:
    """Return label maps as (B, H, W) or (B, D, H, W), and whether the batch axis was added."""
    labels = check_integer_tensor(name, value)
    if not 2 <= labels.ndim <= 4:
        raise ValueError(f"{name} must be (H, W), (B, H, W) or (B, D, H, W), got {tuple(labels.shape)}")
    single = labels.ndim == 2
    if 0 in labels.shape[0 if single else 1 :]:
        raise ValueError(f"{name} must have at least one pixel, got shape {tuple(labels.shape)}")
    return labels[None] if single else labels, single


def check_mask(name: str, value: object) -> Tensor:
    mask = check_tensor(name, value)
    if mask.dtype != torch.bool:
        raise TypeError(f"{name} must be bool, True where it keeps, got {mask.dtype}; pass {name} != 0")
    return mask


def scaled_pixels(images: Tensor, mask: Tensor | None, white: float, name: str = "images") -> Tensor:
    """Return (B, C, ...) images as contiguous float32 with white at `white`, and zero outside the mask.

    Each value is rounded once, alike on every device. Floats that are not finite are refused.
    """
    factor = white / WHITE.get(images.dtype, 1)
    # CUDA divides by a scalar through its reciprocal, so a fractional factor is applied in float64.
    exact_in_float32 = factor.is_integer() and images.dtype != torch.float64
    dtype = torch.float32 if exact_in_float32 else torch.float64
    pixels = images.detach().to(dtype, memory_format=torch.contiguous_format, copy=True)
    if mask is not None:
        pixels.masked_fill_(~mask[:, None], 0)
    if images.is_floating_point():
        check_finite(name, pixels)
    return (pixels if factor == 1 else pixels.mul_(factor)).float()
