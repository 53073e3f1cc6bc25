"""The way from an object to the objects that it holds, as far as those are the case's business."""

from __future__ import annotations

import collections
import functools
import itertools
import os
import sys
import threading
import types
from typing import Any, Iterator

import torch

from ..statement import MODULE_PREFIX, global_names
from .leaves import is_array

PLAIN = (bool, int, float, complex, str, bytes, type(None))
SEQUENCES = (list, tuple, collections.deque)
_LOCKS = (type(threading.Lock()), threading.Condition)


def is_an_address(value: Any) -> bool:
    """As from `id` or `data_ptr`, which no two processes share."""
    return type(value) is int and value >= 1 << 22 and value % 16 == 0


class Parts:
    def __init__(self, follows_names: bool) -> None:
        """With `follows_names` a function leads only to the globals that it reads, and not to its whole module."""
        self._follows_names, self._folder = follows_names, os.path.join(os.getcwd(), "")

    def of(self, value: Any) -> Iterator[tuple[str, Any, bool]]:
        """Each with the step that leads to it, and whether it can be a result."""
        if isinstance(value, torch.Tensor):
            if value.is_leaf or value.retains_grad:
                yield ".grad", value.grad, True
            if self._follows_names and value.grad_fn:  # a backward pass changes these, and need not name them
                yield from ((f".leaves[{at}]", leaf, True) for at, leaf in enumerate(_leaves_of(value.grad_fn)))
        elif isinstance(value, dict):
            for position, (key, item) in enumerate(value.items()):
                yield (
                    f"[{key!r}]" if isinstance(key, PLAIN) and not is_an_address(key) else f"[key {position}]",
                    item,
                    True,
                )
        elif isinstance(value, SEQUENCES):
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
            if self._follows_names:
                named = (name for name in global_names(function.__code__) if name in function.__globals__)
                yield from ((f".{name}", function.__globals__[name], name[0] != "_") for name in named)
            elif not module.startswith(MODULE_PREFIX):
                yield "", sys.modules[module], True
            for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
                yield f".{name}", cell.cell_contents, name[0] != "_"

    def _attributes_of(self, value: Any) -> Iterator[tuple[str, Any, bool]]:
        attributes, is_own = dict(getattr(value, "__dict__", {})), self._is_own(type(value).__module__)
        if not is_own and threading.active_count() > 1 and any(type(item) in _LOCKS for item in attributes.values()):
            return  # what another thread changes, such as a queue's content, depends on the moment
        if isinstance(value, torch.nn.Module):
            # Through its methods, since a traced module keeps them elsewhere.
            named = value.named_parameters(recurse=False), value.named_buffers(recurse=False), value.named_children()
            yield from ((f".{name}", item, True) for name, item in itertools.chain(*named))
        if is_own:
            attributes.update({name: getattr(value, name, None) for name in getattr(value, "__slots__", ())})
            yield ".__class__", type(value), True
        for name, item in attributes.items():
            if is_own or name[0] != "_" or is_array(item) or isinstance(item, PLAIN):
                yield f".{name}", item, is_own or name[0] != "_" or is_array(item)

    def _is_own(self, module: str) -> bool:
        """Whether the case's code, or one of the matrix's files, made this module."""
        file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__") or os.sep
        return module.startswith(MODULE_PREFIX) or os.path.abspath(file).startswith(self._folder)


def _leaves_of(root: Any) -> list[Any]:
    """In the order of their contents, since two releases may build different graphs."""
    seen, pending = {root}, [root]
    while pending:
        earlier = {node for node, _ in pending.pop().next_functions if node is not None} - seen
        seen |= earlier
        pending += earlier
    leaves = [node.variable for node in seen if hasattr(node, "variable")]
    return sorted(leaves, key=lambda leaf: (tuple(leaf.shape), _some_elements(leaf)))


def _some_elements(tensor: Any) -> str:
    is_plain = tensor.layout == torch.strided and not tensor.is_meta
    return str(tensor.detach().flatten()[:8].tolist()) if is_plain else ""
