"""What it takes to make a tensor like a given one, in the form of the host's `Tensor`."""

from __future__ import annotations

import math
from typing import Any

import torch

# Values outside these are what `empty` has left, or stand for an infinity.
_LARGEST_VALUE, _SMALLEST_SPREAD = 1e15, 1e-20


def form_of(tensor: Any, holds_data: bool) -> dict[str, Any]:
    """Integers that hold no data may be indices, and keep their range whatever it is."""
    shape, strides = list(tensor.shape), tensor.stride()
    spread = [dimension for dimension, size in enumerate(shape) if size > 1 and strides[dimension]]
    by_stride = iter(sorted(spread, key=lambda dimension: -strides[dimension]))
    order = [next(by_stride) if dimension in spread else dimension for dimension in range(len(shape))]
    if len(shape) in (4, 5) and not tensor.is_contiguous():
        last = [0, *range(2, len(shape)), 1]
        order = last if [d for d in last if d in spread] == [d for d in order if d in spread] else order
    view = "offset" if tensor.storage_offset() else ""
    if len(spread) < sum(size > 1 for size in shape):
        view = "expanded"
    elif not tensor.permute(order).is_contiguous():
        view = "sliced" if min(strides[dimension] for dimension in spread) > 1 else "cropped"
    order = [] if order == sorted(order) else order
    return {
        "shape": shape,
        "dtype": str(tensor.dtype).replace("torch.", ""),
        "order": order,
        "view": view,
        "strides": list(strides),
        "offset": tensor.storage_offset(),
        "requires_grad": tensor.requires_grad and torch.is_grad_enabled(),
        **_range(tensor, holds_data),
    }


def _range(tensor: Any, holds_data: bool) -> dict[str, float]:
    values = tensor.detach().resolve_conj()
    values = (torch.view_as_real(values) if values.is_complex() else values).double()
    if not (values := values[values.abs() < _LARGEST_VALUE]).numel():
        return {}
    low, high, is_floating = values.min().item(), values.max().item(), tensor.is_floating_point() or tensor.is_complex()
    if high - low >= _SMALLEST_SPREAD and is_floating:
        # Round figures read better. A bound near 0 may be the edge of the function's domain, and keeps its sign.
        digits = 1 - math.floor(math.log10(high - low))
        low, high = (round(bound, digits) or float(f"{bound:.1g}") for bound in (low, high))
    elif high - low < _SMALLEST_SPREAD and tensor.numel() > 1:
        # Among equal values, a kernel that reads the wrong ones gives the right result.
        if is_floating:
            low, high = round(low, 9), round(low, 9) + 1
        elif holds_data:
            low, high = 0, 1 if tensor.dtype == torch.bool else 100
    return {"low": low, "high": high}
