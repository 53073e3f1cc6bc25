"""Which of a library's symbols are private to one source file, and which are shared among files.

Every linker lists a file's private symbols after its name. They differ in the shared ones that are not exported:

- GNU ld lists them last, under a file without a name.
- gold lists them last, right after the last file's own.
- lld lists each after the own symbols of the file that defines it.

gold and lld mark them as hidden, unless it was a version script or `--exclude-libs` that kept them in.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Collection

from . import UnfitWheel
from .elf import FILE, FUNCTION, LOCAL, Symbol


@dataclass
class LinkedFile:
    name: str
    local_functions: dict[str, Symbol] = field(default_factory=dict)


def split_by_file(symbols: list[Symbol], global_names: Collection[str]) -> tuple[list[LinkedFile], dict[str, Symbol]]:
    """The files, and the shared symbols. `global_names` are known to be shared, whatever the table makes of them."""
    files = [LinkedFile("")]
    shared: dict[str, Symbol] = {}
    unmarked: dict[str, list[tuple[LinkedFile, Symbol]]] = {}
    end_of_files = _end_of_files(symbols)
    for position, symbol in enumerate(symbols):
        if symbol.kind == FILE:
            files.append(LinkedFile(symbol.name))
        elif not (symbol.section and symbol.name):
            continue
        elif symbol.binding != LOCAL or symbol.is_hidden or position >= end_of_files:
            shared[symbol.name] = symbol
        else:
            if symbol.kind == FUNCTION:
                files[-1].local_functions[symbol.name] = symbol
            if symbol.name in global_names:
                unmarked.setdefault(symbol.name, []).append((files[-1], symbol))
    for name in unmarked.keys() - shared.keys():
        if len(unmarked[name]) > 1:
            raise UnfitWheel(f"the wheel's symbol table does not tell which {name} is the shared one")
        file, shared[name] = unmarked[name][0]
        file.local_functions.pop(name, None)
    return files, shared


def _end_of_files(symbols: list[Symbol]) -> int:
    """From this position on, no symbol is private to a file."""
    last_file = max((position for position, symbol in enumerate(symbols) if symbol.kind == FILE), default=0)
    if not symbols or not symbols[last_file].name:
        return last_file
    hidden = (position for position in range(last_file, len(symbols)) if symbols[position].is_hidden)
    return next(hidden, len(symbols))
