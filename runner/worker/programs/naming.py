"""A program's objects as plain data, the same in every build: for labels and axes, and to tell two timings apart."""

from __future__ import annotations

import collections
import dataclasses
import enum
import functools
import inspect
import os
import re
import types
from typing import Any, Callable, NamedTuple

import numpy
import torch

from ..outputs.leaves import is_array, memory_format, short_path
from ..outputs.parts import Parts

_LONGEST_TEXT, _MOST_ITEMS, _MOST_OBJECTS = 200, 16, 300
_NAMED_BY_TORCH = ("dtype", "device", "layout", "memory_format", "qscheme")


class Form(NamedTuple):
    """What a statement works on, by the paths that lead there."""

    tensors: dict[str, str]
    # Numbers, texts and functions.
    others: dict[str, str]
    # The functions again, each with its type, since a scripted one keeps its name.
    functions: set[str]

    def is_reshaped_from(self, earlier: Form) -> bool:
        return any(earlier.tensors.get(path, text) != text for path, text in self.tensors.items())


class Namer:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        # Gives a lambda's text, if that is known.
        self.text_of_lambda: Callable[[types.CodeType], str] = lambda code: ""

    def text(self, text: str) -> str:
        """Without what differs between the sides for no reason of the author's."""
        version = str(torch.__version__)
        for own in (version, version.partition("+")[0], torch.version.git_version or version):
            if own in text:
                text = " ".join(text.replace(own, "").replace("()", "").split())
        text = text.replace(self._folder, ".").encode(errors="replace").decode()
        return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…"

    def with_callees(self, code: str, scope: dict[str, Any]) -> str:
        """With a lambda's body or a function's own name where the code calls it through a variable, such as `fn`."""
        remarks = []
        for name in dict.fromkeys(re.findall(r"(?<![\w.])(\w+)\(", code)):
            given = scope.get(name)
            is_a_lambda = getattr(given, "__name__", "") == "<lambda>"
            own = str(self.value(given)) if callable(given) and not isinstance(given, torch.nn.Module) else name
            if is_a_lambda and own != "lambda" and re.fullmatch(rf"([\w, ]+= *)?{name}\(\)", code):
                return code[: -len(name) - 2] + own
            remarks += [f"{name} is {own}"] * (own != name and (is_a_lambda or inspect.isroutine(given)))
        return f"{code}  # {', '.join(remarks)}" if remarks else code

    def is_plain(self, value: Any) -> bool:
        if isinstance(value, (tuple, list)):
            return len(value) <= _MOST_ITEMS and all(map(self.is_plain, value))
        kinds = (bool, int, float, complex, str, type(None), enum.Enum, os.PathLike, range, slice, numpy.generic)
        return isinstance(value, (*kinds, numpy.dtype)) or type(value).__name__ in _NAMED_BY_TORCH

    def value(self, value: Any, depth: int = 0) -> Any:
        if isinstance(value, numpy.generic):
            value = value.item()
        if type(value) in (bool, int, float, type(None)):
            return value
        if isinstance(value, (tuple, list)) and len(value) <= _MOST_ITEMS and depth < 4:
            return [self.value(item, depth + 1) for item in value]
        if (fields := fields_of(value)) is not None and depth < 4:
            return {name: self.value(item, depth + 1) for name, item in fields.items()}
        try:
            return self.text(str(value) if self.is_plain(value) else self._name_of(value))
        except Exception:  # an exotic object is no reason to fail the program
            return type(value).__name__

    def form(self, roots: dict[str, Any]) -> Form:
        form, parts, seen = Form({}, {}, set()), Parts(follows_names=True), {}
        pending = collections.deque(roots.items())
        for _ in range(_MOST_OBJECTS):
            if not pending:
                break
            path, value = pending.popleft()
            try:
                if is_array(value):
                    form.tensors[short_path(path)] = _form_of(value)
                elif self.is_plain(value) or isinstance(value, type):
                    form.others[short_path(path)] = (
                        f"{value:.6g}" if isinstance(value, float) else str(self.value(value))
                    )
                elif id(value) not in seen:
                    seen[id(value)] = value
                    if callable(value):
                        name = type(value).__name__ if isinstance(value, torch.nn.Module) else self.value(value)
                        form.others[short_path(path)] = str(name)
                        form.functions.add(f"{type(value).__name__} {name}")
                    inner = zip(range(_MOST_OBJECTS), parts.of(value))
                    pending.extend((path + step, part) for _, (step, part, is_open) in inner if is_open)
            except Exception:  # an exotic object is no reason to fail the program
                continue
        return form

    def _name_of(self, value: Any) -> str:
        if is_array(value):
            return _form_of(value)
        if isinstance(value, functools.partial):
            return self._name_of(value.func)
        if isinstance(value, torch.nn.Module):
            if isinstance(value, torch.jit.ScriptModule):
                return f"scripted {value.original_name}"
            inner = getattr(value, "_orig_mod", None)
            return f"compiled {type(inner).__name__}" if inner is not None else type(value).__name__
        if hasattr(value, "_torchdynamo_orig_callable"):
            return f"compiled {self._name_of(value._torchdynamo_orig_callable)}"
        if isinstance(value, types.FunctionType) and value.__name__ == "<lambda>":
            return " ".join(self.text_of_lambda(value.__code__).split()) or "lambda"
        name = getattr(value, "__name__", None)
        return name if isinstance(name, str) else type(value).__name__


def fields_of(value: Any) -> dict[str, Any] | None:
    """Of a small record, such as one of a list of configurations."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif isinstance(value, types.SimpleNamespace):
        value = vars(value)
    elif isinstance(value, tuple) and hasattr(value, "_fields"):
        value = dict(zip(value._fields, value))
    is_small = isinstance(value, dict) and 0 < len(value) <= _MOST_ITEMS and all(type(key) is str for key in value)
    return dict(value) if is_small else None


def _form_of(array: Any) -> str:
    if not isinstance(array, (torch.Tensor, numpy.ndarray)):
        return f"{array.mode} image {list(array.size)}"
    dtype = str(array.dtype).replace("torch.", "")
    if isinstance(array, numpy.ndarray):
        return f"numpy {dtype}{list(array.shape)}"
    if array.is_nested or array.layout != torch.strided:
        return f"{dtype} {'nested' if array.is_nested else f'{array.layout}{list(array.shape)}'}"
    details = [memory_format(array.shape, array.stride()), array.device.type]
    return " ".join([f"{dtype}{list(array.shape)}", *(word for word in details if word not in ("contiguous", "cpu"))])
