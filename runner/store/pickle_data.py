"""Reads a pickle as plain data. Nothing is imported or called, so nothing in a file can run."""

import io
import pickle
import pickletools
import re
from collections.abc import Collection
from typing import Any

_OPCODES = re.compile(
    r"PROTO|FRAME|STOP|MARK|NONE|NEW(TRUE|FALSE|OBJ)|(BIN)?(INT[12]?|FLOAT)|LONG1?|(SHORT_)?(BIN)?(UNICODE8?|BYTES)"
    r"|EMPTY_(LIST|DICT|TUPLE)|TUPLE[123]?|APPENDS?|SETITEMS?|MEMOIZE|(LONG_)?(BIN)?(PUT|GET)"
    r"|(STACK_)?GLOBAL|INST|REDUCE|BUILD"
)


class RefusedPickle(Exception):
    pass


class Instance:
    """Stands for an object of an allowed class."""

    kind: str
    arguments: tuple[Any, ...]
    state: Any = None

    def __new__(cls, *arguments: Any) -> "Instance":
        (instance := super().__new__(cls)).arguments = arguments
        return instance

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Dict(dict[str | int, Any]):
    def __setitem__(self, key: Any, value: Any) -> None:
        if not isinstance(key, str | int):  # a tuple can be nested so that hashing it never ends
            raise RefusedPickle("it has a key that is neither text nor a number")
        super().__setitem__(key, value)


def _push_dict(reader: Any) -> None:
    reader.append(_Dict())


class _Reader(pickle._Unpickler):
    """The reader that is written in Python. The one in C allocates whatever a memo index asks for."""

    dispatch = {**pickle._Unpickler.dispatch, pickle.EMPTY_DICT[0]: _push_dict}
    classes: dict[str, type]

    def find_class(self, module: str, name: str) -> type:
        if (kind := module + "." + name) not in self.classes:
            raise RefusedPickle(f"it names {kind[:100]!r}, which is not on the allow-list")
        return self.classes[kind]


def load_plain(data: bytes, allowed: Collection[str]) -> Any:
    reader = _Reader(io.BytesIO(data))
    reader.classes = {kind: type("Instance", (Instance,), {"kind": kind}) for kind in allowed}
    try:
        for name in {opcode.name for opcode, _, _ in pickletools.genops(data)}:
            if not _OPCODES.fullmatch(name):
                raise RefusedPickle(f"it uses the opcode {name}, which no list of measurements needs")
        return reader.load()
    except RefusedPickle:
        raise
    except Exception:  # damage can raise nearly anything
        raise RefusedPickle("it is cut short, damaged or not a pickle") from None
