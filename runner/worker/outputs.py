"""Describing a value as leaves, and handing out their elements in pieces of bounded size."""

from __future__ import annotations

import dataclasses
import hashlib
import math
import numbers
import sys
from collections.abc import Mapping
from typing import Any, Iterator

import numpy
import torch

PIECE_ELEMENTS = 1 << 17
MAX_LEAVES = 10_000
_MAX_DEPTH = 16


class Leaf:
    """A tensor, array, image or plain value inside an output."""

    def __init__(self, path: str, kind: str, array: Any = None, layout: str = "", text: str = "") -> None:
        self.path, self.kind, self.array, self.layout, self.text = path, kind, array, layout, text
        self.shape = [] if array is None else [int(size) for size in array.shape]
        self._pieces = [] if array is None else list(_piece_indices(self.shape))

    def piece(self, index: int) -> Any:
        """Part of the elements, in logical order, as a flat numpy array."""
        part = self.array[self._pieces[index]]
        if isinstance(part, torch.Tensor):
            part = part.cpu().resolve_conj().resolve_neg()
            if part.is_complex() and part.element_size() < 8:
                part = part.to(torch.complex64)
            elif part.is_floating_point() and part.element_size() < 4:
                part = part.float()  # numpy has no bfloat16 or float8
            part = part.numpy()
        return numpy.ascontiguousarray(part).reshape(-1)

    def describe(self) -> dict[str, Any]:
        digest = hashlib.sha256(self.text.encode(errors="replace"))
        for index in range(len(self._pieces)):
            digest.update(self.piece(index).tobytes())
        return {
            "path": self.path[:200],
            "kind": self.kind,
            "shape": self.shape,
            "dtype": "" if self.array is None else str(self.array.dtype).replace("torch.", ""),
            "layout": self.layout,
            "text": self.text[:80],
            "pieces": len(self._pieces),
            "digest": digest.hexdigest()[:32],
        }


def _piece_indices(shape: list[int], prefix: tuple[Any, ...] = ()) -> Iterator[tuple[Any, ...]]:
    """Depends on the shape alone, so two builds cut equal shapes alike whatever their strides."""
    if math.prod(shape) <= PIECE_ELEMENTS:
        yield (*prefix, ...)
    elif (inner := math.prod(shape[1:])) <= PIECE_ELEMENTS:
        step = PIECE_ELEMENTS // inner
        yield from ((*prefix, slice(start, start + step)) for start in range(0, shape[0], step))
    else:
        for position in range(shape[0]):
            yield from _piece_indices(shape[1:], (*prefix, position))


def memory_format(shape: Any, strides: Any) -> str:
    """The order of the dimensions in memory. Those of size 1 have no say in it."""
    if 0 in shape:
        return "contiguous"
    dimensions = [dimension for dimension, size in enumerate(shape) if size > 1]
    order = sorted(dimensions, key=lambda dimension: -abs(strides[dimension]))
    if order == dimensions:
        return "contiguous"
    if len(shape) in (4, 5) and order == [d for d in (0, *range(2, len(shape)), 1) if d in dimensions]:
        return "channels_last"
    return f"dimension order {order}"


def leaves(value: Any, path: str, depth: int = 0) -> Iterator[Leaf]:
    image = sys.modules.get("PIL.Image")
    if isinstance(value, torch.Tensor):
        yield from _tensor_leaves(value, path)
    elif image is not None and isinstance(value, image.Image):
        yield Leaf(path, "image", numpy.asarray(value), layout=f"mode {value.mode}")
    elif isinstance(value, numpy.ndarray) and value.dtype.kind in "biufc":
        yield Leaf(path, "array", value, memory_format(value.shape, value.strides))
    elif isinstance(value, (numpy.ndarray, set, frozenset)):
        items = value.tolist() if isinstance(value, numpy.ndarray) else sorted(value, key=repr)
        yield from leaves(items, path, depth + 1)
    elif isinstance(value, (numbers.Number, numpy.bool_)) and _is_numeric(value):
        yield Leaf(path, "number", numpy.asarray(value))
    elif value is None or isinstance(value, (str, bytes, int, torch.dtype, torch.device)):
        yield Leaf(path, "value", text=repr(value))
    elif isinstance(value, (list, tuple)) and len(value) > 16 and _are_numbers(value):
        yield Leaf(path, "list", numpy.asarray(value))
    elif depth < _MAX_DEPTH and (children := _children(value)) is not None:
        if not children:
            yield Leaf(path, "value", text="empty")
        for key, child in children:
            yield from leaves(child, f"{path}[{key!r}]", depth + 1)
    else:
        yield Leaf(path, "opaque", text=type(value).__name__)


def _is_numeric(value: Any) -> bool:
    return bool(numpy.asarray(value).dtype.kind in "biufc")


def _are_numbers(items: Any) -> bool:
    return all(isinstance(item, (int, float, complex)) for item in items) and _is_numeric(items)


def _children(value: Any) -> list[tuple[Any, Any]] | None:
    if isinstance(value, torch.nn.Module):
        value = value.state_dict()
    if isinstance(value, Mapping):
        return sorted(value.items(), key=lambda item: repr(item[0]))
    if isinstance(value, (list, tuple)):
        return list(enumerate(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    return None


def _tensor_leaves(tensor: Any, path: str) -> Iterator[Leaf]:
    if tensor.is_meta or torch.nn.parameter.UninitializedTensorMixin in type(tensor).__mro__:
        yield Leaf(path, "opaque", text="a tensor without data")
        return
    tensor = tensor.detach()
    if tensor.is_nested:
        yield from leaves(tensor.unbind(), path)
    elif tensor.is_quantized:
        yield Leaf(path, "tensor", tensor.dequantize(), f"quantized as {tensor.dtype}")
    elif tensor.is_mkldnn:
        yield Leaf(path, "tensor", tensor.to_dense(), "mkldnn")
    elif tensor.layout != torch.strided:
        entries = (tensor if tensor.is_sparse else tensor.to_sparse()).coalesce()
        yield Leaf(path, "value", text=f"{tensor.layout} {list(tensor.shape)}")
        yield Leaf(f"{path}.indices()", "tensor", entries.indices())
        yield Leaf(f"{path}.values()", "tensor", entries.values())
    else:
        yield Leaf(path, "tensor", tensor.as_subclass(torch.Tensor), memory_format(tensor.shape, tensor.stride()))
