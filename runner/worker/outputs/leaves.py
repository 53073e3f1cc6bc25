"""Describing a value as leaves, and handing out their elements in pieces of bounded size."""

from __future__ import annotations

import collections
import dataclasses
import enum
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
_CODE = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, types.MethodType, numpy.dtype)


class Leaf:
    """A tensor, array, image or plain value inside an output."""

    def __init__(self, path: str, kind: str, array: Any = None, layout: str = "", text: str = "") -> None:
        self.path, self.kind, self.array, self.layout, self.text = short_path(path), kind, array, layout, text
        self.shape = [] if array is None else [int(size) for size in array.shape]
        self.dtype = "" if array is None else str(array.dtype).replace("torch.", "")
        self._pieces = [] if array is None else list(_piece_indices(self.shape))
        self.piece_count = len(self._pieces)
        # What it is besides its values, each as the end of a sentence.
        self.traits: list[str] = []
        # Another release may do without it, and it may be a clock's reading.
        self.is_optional = False
        # The tensor that it stands for, with its graph.
        self.source: Any = None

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

    def elements(self, stride: int = 1) -> Any:
        """A flat copy."""
        return numpy.concatenate([self.piece(index)[::stride] for index in range(self.piece_count)])

    def copy(self, stride: int) -> Leaf:
        elements = self.elements(stride)
        return Leaf(self.path, self.kind, elements.reshape(self.shape) if stride == 1 else elements)

    def overwrite(self, index: int, elements: Any, is_seen: bool = False) -> None:
        """Unless it `is_seen`, autograd does not learn of it, and can still use a tensor that it has saved."""
        self._write(self._pieces[index], elements, is_seen)

    def overwrite_all(self, elements: Any, is_seen: bool = False) -> None:
        self._write(..., elements, is_seen)

    def _write(self, place: Any, elements: Any, is_seen: bool) -> None:
        if isinstance(self.array, torch.Tensor):
            part = (self.array if is_seen else self.array.data)[place]
            part.copy_(torch.from_numpy(elements).reshape(part.shape))
        else:
            self.array[place] = elements.reshape(self.array[place].shape)

    def describe(self) -> dict[str, Any]:
        digest = hashlib.sha256(f"{self.dtype} {self.shape} {self.text}".encode(errors="replace"))
        for index in range(self.piece_count):
            digest.update(self.piece(index))
        return {
            "path": self.path,
            "kind": self.kind,
            "shape": self.shape,
            "dtype": self.dtype,
            "layout": self.layout,
            "text": self.text[:80],
            "pieces": self.piece_count,
            "digest": digest.hexdigest()[:32],
            **({"traits": list(self.traits)} if self.traits else {}),
            **({"is_optional": True} if self.is_optional else {}),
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
    # The containers that are open, with the children that each has left, and whether they are an object's own affair.
    stack = [(root_path, None, iter([("", root)]), False, False)]
    is_open = set()
    while stack:
        parent_path, parent, children_left, is_in_an_object, is_private = stack[-1]
        if (entry := next(children_left, None)) is None:
            is_open.discard(id(parent))
            stack.pop()
            continue
        step, value = entry
        path, is_private = parent_path + step, is_private or step.startswith("._")
        found = _simple_leaves(value, path)
        if found is None and id(value) in is_open:
            found = [Leaf(path, "cycle")]
        elif found is None:
            items = _items(value)
            if items and isinstance(value, collections.OrderedDict) and not is_in_an_object:
                items.append((".keys()", repr(list(value))))  # unlike a dict's, its order is part of its value
            if children := _attributes(value) if items is None else items:
                is_open.add(id(value))
                stack.append((path, value, iter(children), is_in_an_object or items is None, is_private))
                continue
            is_opaque = items is None
            found = [Leaf(path, "opaque", text=type(value).__name__) if is_opaque else Leaf(path, "empty container")]
        for leaf in found:
            leaf.is_optional = is_private or (is_in_an_object and leaf.kind not in ("tensor", "array", "image"))
            if isinstance(parent, tuple) and (hasattr(parent, "_fields") or hasattr(parent, "n_fields")):
                leaf.traits.append("is in a named tuple")
            yield leaf


def _simple_leaves(value: Any, path: str) -> Iterable[Leaf] | None:
    if isinstance(value, torch.Tensor):
        return _with_traits(list(_tensor_leaves(value, path)), value)
    if isinstance(value, numpy.ndarray) and hasattr(value, "filled"):  # masked; naming its class would import it
        return leaves({"data": value.filled(0), "mask": numpy.ma.getmaskarray(value)}, path)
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
    if value is None or isinstance(value, (str, bytes, bytearray, int, enum.Enum, torch.dtype, torch.device)):
        return [Leaf(path, "None" if value is None else "value", text=repr(value))]
    if isinstance(value, (list, tuple)) and len(value) > 16 and _are_numbers(value):
        return [Leaf(path, "list", numpy.asarray(value))]
    return None


def _is_numeric(value: Any) -> bool:
    return bool(numpy.asarray(value).dtype.kind in "biufc")


def _are_numbers(items: Any) -> bool:
    return all(isinstance(item, (int, float, complex)) for item in items) and _is_numeric(items)


def _items(value: Any) -> list[tuple[str, Any]] | None:
    """Of a container, each with the step that leads to it."""
    items: Iterable[tuple[Any, Any]]
    if isinstance(value, Mapping):
        items = sorted(value.items(), key=lambda item: repr(item[0]))
    elif isinstance(value, (list, tuple, collections.deque)):
        items = enumerate(value)
    elif isinstance(value, types.SimpleNamespace):
        items = sorted(vars(value).items())
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        items = ((field.name, getattr(value, field.name)) for field in dataclasses.fields(value))
    else:
        return None
    return [(f"[{key!r}]", item) for key, item in items]


def _attributes(value: Any) -> list[tuple[str, Any]]:
    """All the data that pickle would keep of an object. It refuses one that holds more than Python can see."""
    if isinstance(value, torch.nn.Module):
        return _parts_of_a_module(value)
    try:
        _, arguments, *rest = value.__reduce_ex__(4)
    except Exception:
        return []
    if isinstance(value, _CODE):
        return []
    state = rest.pop(0) if rest else None
    named = {f"_argument_{position}": item for position, item in enumerate(arguments)}
    # An object with slots has a pair of dicts.
    for position, part in enumerate(state if isinstance(state, tuple) else (state,)):
        if part is not None:
            named.update(part if isinstance(part, dict) else {f"_state_{position}": part})
    named.update({f"_items_{position}": list(items) for position, items in enumerate(rest[:2]) if items})
    return [(f".{name}", named[name]) for name in sorted(named, key=str) if not isinstance(named[name], _CODE)]


def _parts_of_a_module(root: Any) -> list[tuple[str, Any]]:
    """Beside its weights it can hold anything, as a model's cache of keys and values does."""
    named = {**root.state_dict(), **dict(root.named_buffers())}
    for prefix, module in root.named_modules():
        named.update({f"{prefix}.{name}".lstrip("."): own for name, own in vars(module).items() if name[0] != "_"})
    return [(f".{name}", named[name]) for name in sorted(named) if not isinstance(named[name], _CODE)]


def _with_traits(found: list[Leaf], tensor: Any) -> list[Leaf]:
    found[0].source = tensor
    if tensor.requires_grad:
        found[0].traits.append("requires a gradient")
    if tensor.is_inference():
        found[0].traits.append("is an inference tensor")
    if any(getattr(tensor, "names", ())):
        found[0].traits.append("has named dimensions")
    if type(tensor) is not torch.Tensor:
        found[0].traits.append(f"is of the subclass {type(tensor).__name__[:80]}")
    return found


def _tensor_leaves(tensor: Any, path: str) -> Iterator[Leaf]:
    if tensor.is_meta or torch.nn.parameter.UninitializedTensorMixin in type(tensor).__mro__:
        form = f" ({tensor.dtype} {list(tensor.shape)})" if tensor.is_meta else ""
        yield Leaf(path, "opaque", text=f"a tensor without data{form}")
        return
    tensor = tensor.detach()
    if tensor.is_nested:
        yield Leaf(path, "nested tensor", layout=str(tensor.layout))
        yield from leaves(tensor.unbind(), path)
    elif tensor.is_quantized:
        is_per_tensor = tensor.qscheme() == torch.per_tensor_affine
        scheme = f"around {tensor.q_zero_point()}" if is_per_tensor else "by channel"
        yield Leaf(path, "tensor", tensor.dequantize(), f"quantized as {tensor.dtype} {scheme}")
    elif tensor.is_mkldnn:
        yield Leaf(path, "tensor", tensor.to_dense(), "mkldnn")
    elif tensor.layout != torch.strided:
        entries = (tensor if tensor.is_sparse else tensor.to_sparse()).coalesce()
        yield Leaf(path, "sparse tensor", layout=f"{tensor.layout} {list(tensor.shape)} {_sparse_form(tensor)}")
        yield Leaf(f"{path}.indices()", "tensor", entries.indices())
        yield Leaf(f"{path}.values()", "tensor", entries.values())
    else:
        yield Leaf(path, "tensor", tensor.as_subclass(torch.Tensor), memory_format(tensor.shape, tensor.stride()))


def _sparse_form(tensor: Any) -> str:
    if tensor.is_sparse:
        return "coalesced" if tensor.is_coalesced() else "not coalesced"
    indices = tensor.col_indices() if tensor.layout in (torch.sparse_csr, torch.sparse_bsr) else tensor.row_indices()
    return f"with {indices.dtype} indices and entries of {list(tensor.values().shape[indices.dim() :])}"
