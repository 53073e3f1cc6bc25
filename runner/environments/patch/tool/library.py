"""The wheel's `libtorch_cpu.so`, and which of its code came from which source file."""

from __future__ import annotations

import bisect
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from . import Refusal
from .elf import FILE, FUNCTION, LOCAL, STRONG, Elf, Relocation, Symbol
from .machine_code import MachineCode
from .objects import CompiledFile

_SYMBOLIC, _FLAGS, _SYMBOLIC_FLAG = 16, 30, 2


@dataclass
class _LinkedFile:
    name: str
    local_functions: dict[str, Symbol] = field(default_factory=dict)


class Counterpart(NamedTuple):
    """An object as it went into the library."""

    local_functions: dict[str, Symbol]
    # Its ordinary code lies here, with the inline functions and templates whose copy the linker took from it.
    # The neighbours set the bounds, so some of their code does too. None if no function shows where it lies.
    addresses: range | None
    is_in_one_piece: bool


class WheelLibrary:
    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise Refusal(f"the wheel has no {path.name}")
        self.path = path
        self._elf = Elf(path)
        self._dynamic = self._elf.symbols(".dynsym")
        self.exported = {symbol.name: symbol for symbol in self._dynamic if symbol.section and symbol.name}
        # What is visible to more than one file, exported or not.
        self.shared: dict[str, Symbol] = {}
        self._files: list[_LinkedFile] = []
        symbols = self._elf.symbols()
        for symbol in symbols:
            if symbol.kind == FILE:
                self._files.append(_LinkedFile(symbol.name))
            elif not (symbol.section and self._files):
                continue
            elif symbol.binding != LOCAL or not self._files[-1].name:  # GNU ld lists the hidden ones under no name
                self.shared[symbol.name] = symbol
            elif symbol.kind == FUNCTION:
                self._files[-1].local_functions[symbol.name] = symbol
        if not self._files or self._files[-1].name:
            raise Refusal(f"the wheel's {path.name} has no symbol table of GNU ld")
        self._refuse_symbolic_binding()
        self.code = MachineCode(self._elf, symbols, self._dynamic)
        # GNU ld puts all cold, hot and start-up code first. Then comes each file's ordinary code, from this one's on.
        first = [s.address for f in self._files if f.name == "crtstuff.c" for s in f.local_functions.values()]
        self.ordinary_code = min(first, default=0)
        self._landmarks = sorted({s.address for file in self._files for s in file.local_functions.values()})

    def counterpart(self, compiled: CompiledFile) -> Counterpart:
        """The table has no folders, and several files are called Copy.cpp."""
        strong = [s.name for s in compiled.defined.values() if s.binding == STRONG and s.kind == FUNCTION]
        addresses = {self.shared[name].address for name in strong if name in self.shared}
        namesakes = [file for file in self._files if file.name == compiled.name_in_wheel]
        # GNU ld does not list a file that has no local symbol.
        return max(
            (self._located(file, addresses) for file in namesakes or [_LinkedFile(compiled.name_in_wheel)]),
            key=lambda file: (file.is_in_one_piece, len(file.local_functions.keys() & compiled.local_functions.keys())),
        )

    @property
    def capabilities(self) -> set[str]:
        """A kernel file is linked once for each, as NAME.cpp.AVX2.cpp."""
        return {file.name.split(".")[-2] for file in self._files if ".cpp." in file.name and file.name.endswith(".cpp")}

    def is_variable(self, name: str) -> bool:
        return name in self.shared and self._elf.sections[self.shared[name].section].is_mutable

    def references_to(self, names: set[str]) -> list[tuple[str, Relocation]]:
        positions = [position for position, symbol in enumerate(self._dynamic) if symbol.name in names]
        return [(self._dynamic[r.symbol].name, r) for r in self._elf.relocations_against(positions)]

    def _refuse_symbolic_binding(self) -> None:
        section = self._elf.section(".dynamic")
        entries = dict(self._elf.content(section, "<u8").reshape(-1, 2).tolist()) if section else {}
        if _SYMBOLIC in entries or entries.get(_FLAGS, 0) & _SYMBOLIC_FLAG:
            raise Refusal(f"the wheel's {self.path.name} was linked with -Bsymbolic, which fixes its kernels")

    def _located(self, file: _LinkedFile, strong_functions: set[int]) -> Counterpart:
        """By address alone, since the table's order of files is not the link's."""
        local = {symbol.address for symbol in file.local_functions.values()}
        own = {address for address in local | strong_functions if address >= self.ordinary_code}
        if not own:
            return Counterpart(file.local_functions, None, True)
        marks = self._landmarks
        before, after = bisect.bisect_left(marks, min(own)), bisect.bisect_right(marks, max(own))
        bounds = range(marks[before - 1] + 1 if before else 0, marks[after] if after < len(marks) else sys.maxsize)
        return Counterpart(file.local_functions, bounds, own.issuperset(marks[before:after]))
