"""The data in a case's namespace: its inputs before a call, and what the call has changed afterwards."""

from __future__ import annotations

import collections
import hashlib
import itertools
import math
import operator
import types
from typing import Any, Iterable, NamedTuple

import numpy
import torch

from ..statement import Statement
from .leaves import MAX_LEAVES, Leaf, is_array, leaves, short_path
from .parts import PLAIN, SEQUENCES, Parts, is_an_address

_MOST_OBJECTS_PER_NAME = 50_000
_MOST_ELEMENTS = 1 << 30


class Variable(NamedTuple):
    """A tensor, array or image that the namespace holds."""

    name: str
    leaf: Leaf
    description: dict[str, Any]
    # Not a library's own business, and not marked as scratch by an underscore.
    is_result: bool
    # The tensor, array or image itself.
    source: Any


class Variables:
    """A look at the namespace at one moment."""

    def __init__(self, statement: Statement) -> None:
        self.arrays: dict[str, Variable] = {}
        # The other paths to those.
        self.aliases: dict[str, Variable] = {}
        self._first_paths: dict[int, str] = {}
        # For each name, a digest of all that it holds: also counters, lengths and flags.
        self.digests: dict[str, str] = {}
        # The numbers, flags and texts that can be results, by their paths.
        self.plain: dict[str, Any] = {}
        self.left_out: list[str] = []
        self._weights: set[int] = set()
        self._buffers: set[int] = set()
        self._seen: dict[int, Any] = {id(statement.namespace): statement.namespace}
        self._elements, self._parts = 0, Parts(statement.shares_its_namespace)
        self.reachable = statement.reachable_names()
        named = list(statement.variables().items())
        # A parameter is best known by the name that its model gives it.
        named.sort(key=lambda item: (not isinstance(item[1], torch.nn.Module), item[0] not in self.reachable, item[0]))
        for name, value in named:
            self._walk(name, value)

    def objects(self) -> Iterable[Any]:
        return self._seen.values()

    def role_of(self, variable: Variable) -> str:
        """A module's buffer is neither of the two kinds that get other values: a mask may be meant as a constant."""
        if id(variable.source) in self._weights:
            return "weights"
        return "buffers" if id(variable.source) in self._buffers else "inputs"

    def _walk(self, name: str, root: Any) -> None:
        digest, pending = hashlib.sha256(), collections.deque([(name, root, not name.startswith("_"))])
        for _ in range(_MOST_OBJECTS_PER_NAME):
            if not pending:
                break
            path, value, is_result = pending.popleft()
            try:
                if isinstance(value, PLAIN):
                    digest.update(repr(value).encode())
                    if is_result and not (path.rpartition(".")[2].startswith("_") or is_an_address(value)):
                        self.plain[path] = value
                elif id(value) not in self._seen:
                    self._seen[id(value)] = value
                    digest.update(self._take_in(name, path, value, is_result).encode())
                    parts = itertools.islice(self._parts.of(value), _MOST_OBJECTS_PER_NAME)
                    pending.extend((path + step, part, is_result and is_open) for step, part, is_open in parts)
                elif id(value) in self._first_paths:
                    self.aliases[short_path(path)] = self.arrays[self._first_paths[id(value)]]
            except Exception:  # an exotic object is no reason to fail the case
                self.left_out.append(name)
        if any(not isinstance(value, PLAIN) for _, value, _ in pending):
            self.left_out.append(name)
        self.digests[name] = digest.hexdigest()

    def _take_in(self, name: str, path: str, value: Any, is_result: bool) -> str:
        """Returns what tells this object from its earlier self, apart from its parts."""
        if isinstance(value, torch.nn.Module):
            self._weights.update(map(id, value.parameters(recurse=False)))
            self._buffers.update(map(id, value.buffers(recurse=False)))
        if not is_array(value):
            return _progress_of(value)
        found = list(leaves(value, path))
        is_parameter = is_trainable(value)
        if is_parameter and value.grad is None:
            found += leaves(None, f"{path}.grad")
        size = sum(math.prod(leaf.shape) for leaf in found)
        if len(self.arrays) + len(found) > MAX_LEAVES or self._elements + size > _MOST_ELEMENTS:
            self.left_out.append(name)
            return ""
        self._elements += size
        for leaf in found:
            self.arrays[leaf.path] = Variable(name, leaf, leaf.describe(), is_result, value)
        if len(found) == 1 or is_parameter:
            self._first_paths[id(value)] = found[0].path
        return repr([self.arrays[leaf.path].description for leaf in found])


def is_trainable(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and bool(value.requires_grad and value.is_leaf)


def _progress_of(value: Any) -> str:
    if isinstance(value, (itertools.count, bytearray, numpy.generic)):
        return repr(value)
    if isinstance(value, (*SEQUENCES, dict, set)):
        return str(len(value))
    if isinstance(value, types.GeneratorType):
        return str(value.gi_frame.f_lasti if value.gi_frame else "")
    return str(operator.length_hint(value)) if hasattr(type(value), "__next__") else ""
