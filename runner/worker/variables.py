"""The data in a case's namespace: its inputs before a call, and what the call has changed afterwards."""

from __future__ import annotations

import collections
import functools
import hashlib
import itertools
import math
import operator
import os
import sys
import types
from typing import Any, Iterator, NamedTuple

import numpy
import torch

from .outputs import MAX_LEAVES, Leaf, is_array, leaves, short_path
from .statement import MODULE_PREFIX, Statement

_MOST_OBJECTS_PER_NAME = 50_000
_MOST_ELEMENTS = 1 << 30
_PLAIN = (bool, int, float, complex, str, bytes, type(None))
_SEQUENCES = (list, tuple, collections.deque)


class Variable(NamedTuple):
    """A tensor, array or image that the namespace holds."""

    name: str
    leaf: Leaf
    description: dict[str, Any]
    # Not a library's own business, and not marked as scratch by an underscore.
    is_result: bool
    is_parameter: bool


class Variables:
    """A look at the namespace at one moment."""

    def __init__(self, statement: Statement) -> None:
        self.arrays: dict[str, Variable] = {}
        # The other paths to those.
        self.aliases: dict[str, Variable] = {}
        self._first_paths: dict[int, str] = {}
        # For each name, a digest of all that it holds: also counters, lengths and flags.
        self.digests: dict[str, str] = {}
        self.left_out: list[str] = []
        self._seen: dict[int, Any] = {id(statement.namespace): statement.namespace}
        self._elements, self._folder = 0, os.path.join(os.getcwd(), "")
        self.reachable = _reachable_names(statement)
        named = [item for item in statement.namespace.items() if not item[0].startswith("__")]
        # A parameter is best known by the name that its model gives it.
        named.sort(key=lambda item: (not isinstance(item[1], torch.nn.Module), item[0] not in self.reachable, item[0]))
        for name, value in named:
            self._walk(name, value)

    def _walk(self, name: str, root: Any) -> None:
        digest, pending = hashlib.sha256(), collections.deque([(name, root, not name.startswith("_"))])
        for _ in range(_MOST_OBJECTS_PER_NAME):
            if not pending:
                break
            path, value, is_result = pending.popleft()
            try:
                if isinstance(value, _PLAIN):
                    digest.update(repr(value).encode())
                elif id(value) not in self._seen:
                    self._seen[id(value)] = value
                    digest.update(self._take_in(name, path, value, is_result).encode())
                    parts = itertools.islice(self._parts(value), _MOST_OBJECTS_PER_NAME)
                    pending.extend((path + step, part, is_result and is_open) for step, part, is_open in parts)
                elif id(value) in self._first_paths:
                    self.aliases[short_path(path)] = self.arrays[self._first_paths[id(value)]]
            except Exception:  # an exotic object is no reason to fail the case
                self.left_out.append(name)
        if any(not isinstance(value, _PLAIN) for _, value, _ in pending):
            self.left_out.append(name)
        self.digests[name] = digest.hexdigest()

    def _take_in(self, name: str, path: str, value: Any, is_result: bool) -> str:
        """Returns what tells this object from its earlier self, apart from its parts."""
        if not is_array(value):
            return _progress_of(value)
        found = list(leaves(value, path))
        is_parameter = isinstance(value, torch.Tensor) and value.requires_grad and value.is_leaf
        if is_parameter and value.grad is None:
            found += leaves(None, f"{path}.grad")
        size = sum(math.prod(leaf.shape) for leaf in found)
        if len(self.arrays) + len(found) > MAX_LEAVES or self._elements + size > _MOST_ELEMENTS:
            self.left_out.append(name)
            return ""
        self._elements += size
        for leaf in found:
            self.arrays[leaf.path] = Variable(name, leaf, leaf.describe(), is_result, is_parameter)
        if len(found) == 1 or is_parameter:
            self._first_paths[id(value)] = found[0].path
        return repr([self.arrays[leaf.path].description for leaf in found])

    def _parts(self, value: Any) -> Iterator[tuple[str, Any, bool]]:
        """Each with the step that leads to it, and whether it can be a result."""
        if isinstance(value, torch.Tensor):
            if value.is_leaf or value.retains_grad:
                yield ".grad", value.grad, True
        elif isinstance(value, dict):
            for position, (key, item) in enumerate(value.items()):
                yield f"[{key!r}]" if isinstance(key, _PLAIN) else f"[key {position}]", item, True
        elif isinstance(value, _SEQUENCES):
            yield from ((f"[{position}]", item, True) for position, item in enumerate(value))
        elif isinstance(value, types.FunctionType):
            yield from self._captured_by(value)
        elif isinstance(value, types.MethodType):
            yield ".__self__", value.__self__, True
        elif isinstance(value, functools.partial):
            yield from ((f".{name}", getattr(value, name), True) for name in ("func", "args", "keywords"))
        elif isinstance(value, types.GeneratorType):
            yield from (
                (f".{n}", item, False) for n, item in (value.gi_frame.f_locals if value.gi_frame else {}).items()
            )
        elif isinstance(value, (types.ModuleType, type)):
            if self._is_own(value.__name__ if isinstance(value, types.ModuleType) else value.__module__):
                yield from ((f".{n}", item, n[0] != "_") for n, item in vars(value).items() if not n.startswith("__"))
        elif not is_array(value):
            yield from self._attributes_of(value)

    def _captured_by(self, function: Any) -> Iterator[tuple[str, Any, bool]]:
        if hasattr(function, "__wrapped__"):
            yield "", function.__wrapped__, True
        if self._is_own(module := function.__globals__.get("__name__", "")):
            yield ".__defaults__", function.__defaults__, True
            yield from ((f".{name}", item, name[0] != "_") for name, item in vars(function).items())
            if not module.startswith(MODULE_PREFIX):
                yield "", sys.modules[module], True
            for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
                yield f".{name}", cell.cell_contents, name[0] != "_"

    def _attributes_of(self, value: Any) -> Iterator[tuple[str, Any, bool]]:
        attributes, is_own = dict(getattr(value, "__dict__", {})), self._is_own(type(value).__module__)
        if isinstance(value, torch.nn.Module):
            # Through its methods, since a traced module keeps them elsewhere.
            named = value.named_parameters(recurse=False), value.named_buffers(recurse=False), value.named_children()
            yield from ((f".{name}", item, True) for name, item in itertools.chain(*named))
        if is_own:
            attributes.update({name: getattr(value, name, None) for name in getattr(value, "__slots__", ())})
            yield ".__class__", type(value), True
        for name, item in attributes.items():
            if is_own or name[0] != "_" or is_array(item) or isinstance(item, _PLAIN):
                yield f".{name}", item, is_own or name[0] != "_"

    def _is_own(self, module: str) -> bool:
        """Whether the case's code, or one of the matrix's files, made this module."""
        file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__") or os.sep
        return module.startswith(MODULE_PREFIX) or os.path.abspath(file).startswith(self._folder)


def _progress_of(value: Any) -> str:
    if isinstance(value, (itertools.count, bytearray, numpy.generic)):
        return repr(value)
    if isinstance(value, (*_SEQUENCES, dict, set)):
        return str(len(value))
    if isinstance(value, types.GeneratorType):
        return str(value.gi_frame.f_lasti if value.gi_frame else "")
    return str(operator.length_hint(value)) if hasattr(type(value), "__next__") else ""


def _reachable_names(statement: Statement) -> set[str]:
    names: set[str] = set()
    pending = list(_names_in(statement.code))
    while pending:
        name = pending.pop()
        if name in statement.namespace and name not in names:
            names.add(name)
            value: Any = statement.namespace[name]
            while isinstance(value, types.FunctionType):
                if value.__globals__ is statement.namespace:
                    pending.extend(_names_in(value.__code__))
                value = getattr(value, "__wrapped__", None)
    return names


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)
