"""Describing a value as leaves, and handing out their elements in pieces of bounded size."""

from __future__ import annotations

import collections
import dataclasses
import hashlib
import math
import numbers
import sys
import types
from collections.abc import Mapping
from typing import Any, Iterable, Iterator

import numpy
import torch

PIECE_ELEMENTS = 1 << 17
MAX_LEAVES = 10_000
_LONGEST_PATH = 120


class Leaf:
    """A tensor, array, image or plain value inside an output."""

    def __init__(self, path: str, kind: str, array: Any = None, layout: str = "", text: str = "") -> None:
        self.path, self.kind, self.array, self.layout, self.text = short_path(path), kind, array, layout, text
        self.shape = [] if array is None else [int(size) for size in array.shape]
        self._pieces = [] if array is None else list(_piece_indices(self.shape))
        self.piece_count = len(self._pieces)

    def piece(self, index: int) -> Any:
        """Part of the elements, in logical order, as a flat numpy array."""
        part = self.array[self._pieces[index]]
        if isinstance(part, torch.Tensor):
            part = part.cpu().resolve_conj().resolve_neg()
            if part.is_complex() and part.element_size() < 8:
                part = part.to(torch.complex64)
            elif part.is_floating_point() and part.element_size() < 4:
                part = part.float()  # numpy has no bfloat16 or float8
            # Of a copy, since a tensor that numpy has seen can never be resized again.
            part = part.clone(memory_format=torch.contiguous_format).numpy()
        return numpy.ascontiguousarray(part).reshape(-1)

    def overwrite(self, index: int, elements: Any) -> None:
        if isinstance(self.array, torch.Tensor):
            part = self.array.data[self._pieces[index]]  # unseen by autograd, which may have saved this tensor
            part.copy_(torch.from_numpy(elements).reshape(part.shape))
        else:
            self.array[self._pieces[index]] = elements.reshape(self.array[self._pieces[index]].shape)

    def describe(self) -> dict[str, Any]:
        digest = hashlib.sha256(self.text.encode(errors="replace"))
        for index in range(self.piece_count):
            digest.update(self.piece(index).tobytes())
        return {
            "path": self.path,
            "kind": self.kind,
            "shape": self.shape,
            "dtype": "" if self.array is None else str(self.array.dtype).replace("torch.", ""),
            "layout": self.layout,
            "text": self.text[:80],
            "pieces": self.piece_count,
            "digest": digest.hexdigest()[:32],
        }


def short_path(path: str) -> str:
    if len(path) <= _LONGEST_PATH:
        return path
    return f"{path[:50]}…{hashlib.sha256(ascii(path).encode()).hexdigest()[:8]}…{path[-50:]}"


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


def is_array(value: Any) -> bool:
    image = getattr(sys.modules.get("PIL.Image"), "Image", ())
    return isinstance(value, (torch.Tensor, image)) or (isinstance(value, numpy.ndarray) and _is_numeric(value))


def leaves(root: Any, root_path: str) -> Iterator[Leaf]:
    """Without recursion, so that no nesting is too deep."""
    # The containers that are open, with the children that each has left.
    stack = [(root_path, None, iter([("", root)]))]
    is_open = set()
    while stack:
        parent_path, parent, children_left = stack[-1]
        if (entry := next(children_left, None)) is None:
            is_open.discard(id(parent))
            stack.pop()
            continue
        path, value = parent_path + entry[0], entry[1]
        if (found := _simple_leaves(value, path)) is not None:
            yield from found
        elif id(value) in is_open:
            yield Leaf(path, "cycle")
        elif (children := _children(value)) is None:
            yield Leaf(path, "opaque", text=type(value).__name__)
        elif not children:
            yield Leaf(path, "empty container")
        else:
            is_open.add(id(value))
            stack.append((path, value, ((f"[{key!r}]", child) for key, child in children)))


def _simple_leaves(value: Any, path: str) -> Iterable[Leaf] | None:
    if isinstance(value, torch.Tensor):
        return _tensor_leaves(value, path)
    if isinstance(value, numpy.ndarray):
        is_numeric = _is_numeric(value)
        layout = memory_format(value.shape, value.strides)
        return [Leaf(path, "array", value, layout)] if is_numeric else leaves(value.tolist(), path)
    if is_array(value):
        return [Leaf(path, "image", numpy.asarray(value), layout=f"mode {value.mode}")]
    if isinstance(value, (set, frozenset)):
        return leaves(sorted(value, key=repr), path)
    if isinstance(value, (numbers.Number, numpy.bool_)) and _is_numeric(value):
        return [Leaf(path, "number", numpy.asarray(value))]
    if value is None or isinstance(value, (str, bytes, int, torch.dtype, torch.device)):
        return [Leaf(path, "None" if value is None else "value", text=repr(value))]
    if isinstance(value, (list, tuple)) and len(value) > 16 and _are_numbers(value):
        return [Leaf(path, "list", numpy.asarray(value))]
    return None


def _is_numeric(value: Any) -> bool:
    return bool(numpy.asarray(value).dtype.kind in "biufc")


def _are_numbers(items: Any) -> bool:
    return all(isinstance(item, (int, float, complex)) for item in items) and _is_numeric(items)


def _children(value: Any) -> list[tuple[Any, Any]] | None:
    if isinstance(value, torch.nn.Module):
        value = value.state_dict()
    if isinstance(value, Mapping):
        return sorted(value.items(), key=lambda item: repr(item[0]))
    if isinstance(value, (list, tuple, collections.deque)):
        return list(enumerate(value))
    if isinstance(value, types.SimpleNamespace):
        return sorted(vars(value).items())
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    return None


def _tensor_leaves(tensor: Any, path: str) -> Iterator[Leaf]:
    if tensor.is_meta or torch.nn.parameter.UninitializedTensorMixin in type(tensor).__mro__:
        form = f" ({tensor.dtype} {list(tensor.shape)})" if tensor.is_meta else ""
        yield Leaf(path, "opaque", text=f"a tensor without data{form}")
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
        yield Leaf(path, "sparse tensor", layout=f"{tensor.layout} {list(tensor.shape)}")
        yield Leaf(f"{path}.indices()", "tensor", entries.indices())
        yield Leaf(f"{path}.values()", "tensor", entries.values())
    else:
        yield Leaf(path, "tensor", tensor.as_subclass(torch.Tensor), memory_format(tensor.shape, tensor.stride()))
