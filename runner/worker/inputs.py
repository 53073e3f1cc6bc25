"""Fingerprints of the data that a statement can reach."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import types
from typing import Any, Iterator

from .outputs import MAX_LEAVES, leaves
from .statement import Statement


def input_digests(statement: Statement) -> dict[str, str]:
    """Only reachable names count: an expected result that the setup computed is not an input."""
    digests = {}
    for name in _reachable_names(statement):
        with contextlib.suppress(Exception):  # an exotic input is no reason to fail the case
            found = itertools.islice(leaves(statement.namespace[name], name), MAX_LEAVES)
            described = [leaf.describe() for leaf in found if leaf.kind != "opaque"]
            if described:
                digests[name] = hashlib.sha256(repr(described).encode()).hexdigest()[:16]
    return digests


def _reachable_names(statement: Statement) -> list[str]:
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
    return sorted(names)


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)
