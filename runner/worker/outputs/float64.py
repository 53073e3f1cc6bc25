"""Running torch's functions in float64."""

from __future__ import annotations

from typing import Any

import torch


def wide_dtype(dtype: Any) -> Any:
    return torch.complex128 if dtype.is_complex else torch.float64 if dtype.is_floating_point else dtype


def in_float64() -> Any:
    """Each tensor is widened on its way into a call, so the case's own stay as they are."""
    # With the narrow tensor, so that its id is not given to another.
    widened: dict[int, tuple[Any, Any]] = {}
    casts = (torch.Tensor.float, torch.Tensor.half, torch.Tensor.bfloat16)

    def widen(value: Any, is_kept: bool = True) -> Any:
        if isinstance(value, torch.dtype):
            return wide_dtype(value)
        if isinstance(value, torch.Tensor) and wide_dtype(value.dtype) != value.dtype:
            if not is_kept:
                return value.to(wide_dtype(value.dtype))
            if id(value) not in widened:
                widened[id(value)] = value, value.to(wide_dtype(value.dtype))
            return widened[id(value)][1]
        return type(value)(widen(item, is_kept) for item in value) if type(value) in (list, tuple) else value

    class Widening(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            function = torch.Tensor.double if function in casts else function
            result = function(*widen(tuple(args)), **{name: widen(own) for name, own in (kwargs or {}).items()})
            return widen(result, is_kept=False)

    return Widening()
