"""Reads a pickle as plain data. Nothing is imported or called, so nothing in a file can run.

`pickle.Unpickler` with an allow-list would still allocate whatever a memo index asks for, and hash
tuples of any depth. This follows only the opcodes that lists of measurements use.
"""

import io
import pickletools
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any


class RefusedPickle(Exception):
    pass


@dataclass(eq=False, repr=False)
class Instance:
    """Stands for an object of an allowed class."""

    kind: str
    arguments: tuple[Any, ...]
    state: Any = None


@dataclass(frozen=True)
class _ClassName:
    name: str


_WITH_A_VALUE = frozenset(
    ("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "FLOAT", "BINFLOAT", "BINBYTES", "SHORT_BINBYTES")
) | {"UNICODE", "SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8"}
_CONSTANTS: dict[str, Any] = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}


def load_plain(data: bytes, allowed: Collection[str]) -> Any:
    machine = _Machine(allowed)
    try:
        for opcode, argument, _ in pickletools.genops(io.BytesIO(data)):
            if opcode.name in _WITH_A_VALUE:
                machine.stack.append(argument)
            else:
                machine.step(opcode.name, argument)
        return machine.stack.pop()
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, DeprecationWarning):
        raise RefusedPickle("it is cut short, damaged or not a pickle") from None


class _Machine:
    def __init__(self, allowed: Collection[str]) -> None:
        self.stack: list[Any] = []
        self._allowed = allowed
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}

    def step(self, opcode: str, argument: Any) -> None:
        stack = self.stack
        match opcode:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case "NONE" | "NEWTRUE" | "NEWFALSE" | "EMPTY_TUPLE":
                stack.append(_CONSTANTS[opcode])
            case "EMPTY_LIST" | "EMPTY_DICT":
                stack.append([] if opcode == "EMPTY_LIST" else {})
            case "MARK":
                self._marks.append(len(stack))
            case "MEMOIZE" | "PUT" | "BINPUT" | "LONG_BINPUT":
                self._memo[len(self._memo) if argument is None else argument] = stack[-1]
            case "GET" | "BINGET" | "LONG_BINGET":
                stack.append(self._memo[argument])
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(self._take(None if opcode == "TUPLE" else int(opcode[-1]))))
            case "APPEND" | "APPENDS":
                items = self._take(1 if opcode == "APPEND" else None)
                stack[-1].extend(items)
            case "SETITEM" | "SETITEMS":
                items = self._take(2 if opcode == "SETITEM" else None)
                if not all(isinstance(key, str | int) for key in items[::2]):
                    raise RefusedPickle("it has a key that is neither text nor a number")
                stack[-1].update(zip(items[::2], items[1::2], strict=True))
            case "GLOBAL" | "INST":
                stack.append(self._class(argument.replace(" ", ".")))
            case "STACK_GLOBAL":
                stack.append(self._class(".".join(self._take(2))))
            case "NEWOBJ" | "REDUCE":
                kind, arguments = self._take(2)
                stack.append(Instance(kind.name, arguments if isinstance(arguments, tuple) else ()))
            case "BUILD":
                instance, state = self._take(2)
                instance.state = state
                stack.append(instance)
            case _:
                raise RefusedPickle(f"it uses the opcode {opcode}, which no list of measurements needs")

    def _take(self, number: int | None) -> list[Any]:
        """So many items, or all since the last mark."""
        start = self._marks.pop() if number is None else len(self.stack) - number
        if start < 0:
            raise IndexError
        items = self.stack[start:]
        del self.stack[start:]
        return items

    def _class(self, name: str) -> _ClassName:
        if name not in self._allowed:
            raise RefusedPickle(f"it names {name[:100]!r}, which is not on the allow-list")
        return _ClassName(name)
