"""The wheel's `libtorch_cpu.so`, and which of its code came from which source file."""

from __future__ import annotations

import bisect
import sys
from pathlib import Path
from typing import Collection, NamedTuple

from . import UnfitWheel
from .elf import FUNCTION, STRONG, Elf, Relocation, Symbol
from .machine_code import MachineCode
from .objects import CompiledFile
from .symbol_table import LinkedFile, split_by_file


class Counterpart(NamedTuple):
    """An object as it went into the library."""

    local_functions: dict[str, Symbol]
    # Its ordinary code lies here, with the inline functions and templates whose copy the linker took from it.
    # The neighbours set the bounds, so some of their code does too. None if no function shows where it lies.
    addresses: range | None
    is_in_one_piece: bool


class WheelLibrary:
    def __init__(self, path: Path, global_names: Collection[str] = ()) -> None:
        """`global_names` are those that the recompiled files show to be shared among files."""
        if not path.exists():
            raise UnfitWheel(f"the wheel has no {path.name}")
        self.path = path
        self.elf = Elf(path)
        self._dynamic = self.elf.symbols(".dynsym")
        self.exported = {symbol.name: symbol for symbol in self._dynamic if symbol.section and symbol.name}
        # The library asks the dynamic loader for these. Its uses of any other symbol were fixed by the linker.
        self.looked_up = {self._dynamic[position].name for position in self.elf.relocated_symbols()}
        symbols = self.elf.symbols()
        # `shared` is what more than one file can use, exported or not.
        self.files, self.shared = split_by_file(symbols, global_names)
        self.code = MachineCode(self.elf, symbols, self._dynamic)
        self.ordinary_code = self._ordinary_code()
        self._landmarks = sorted({s.address for file in self.files for s in file.local_functions.values()})

    def counterpart(self, compiled: CompiledFile) -> Counterpart:
        """The table has no folders, and several files are called Copy.cpp."""
        strong = [s.name for s in compiled.defined.values() if s.binding == STRONG and s.kind == FUNCTION]
        addresses = {self.shared[name].address for name in strong if name in self.shared}
        namesakes = [file for file in self.files if file.name == compiled.name_in_wheel]
        # A linker need not list a file that has no local symbol.
        return max(
            (self.locate(file, addresses) for file in namesakes or [LinkedFile(compiled.name_in_wheel)]),
            key=lambda file: (file.is_in_one_piece, len(file.local_functions.keys() & compiled.local_functions.keys())),
        )

    def locate(self, file: LinkedFile, strong_functions: Collection[int] = ()) -> Counterpart:
        """By address alone, since the table's order of files need not be the link's."""
        local = [symbol.address for symbol in file.local_functions.values()]
        own = {address for address in (*local, *strong_functions) if address in self.ordinary_code}
        if not own:
            return Counterpart(file.local_functions, None, True)
        marks = self._landmarks
        before, after = bisect.bisect_left(marks, min(own)), bisect.bisect_right(marks, max(own))
        bounds = range(marks[before - 1] + 1 if before else 0, marks[after] if after < len(marks) else sys.maxsize)
        return Counterpart(file.local_functions, bounds, own.issuperset(marks[before:after]))

    def is_variable(self, name: str) -> bool:
        return name in self.shared and self.elf.sections[self.shared[name].section].is_mutable

    def references_to(self, names: set[str]) -> list[tuple[str, Relocation]]:
        positions = [position for position, symbol in enumerate(self._dynamic) if symbol.name in names]
        return [(self._dynamic[r.symbol].name, r) for r in self.elf.relocations_against(positions)]

    def _ordinary_code(self) -> range:
        """Where the files follow each other as they were linked, from the compiler's own start-up file on.

        What a linker takes out of that order, such as cold or prioritised code, it puts first or into another section.
        """
        start_up = [file for file in self.files if file.name in ("crtstuff.c", "crtbegin.c")]
        functions = [symbol for file in start_up for symbol in file.local_functions.values()]
        # gold may list `_init` there too.
        addresses = [symbol.address for symbol in functions if self.elf.sections[symbol.section].name == ".text"]
        text = self.elf.section(".text")
        return range(min(addresses), text.address + text.size) if text and addresses else range(sys.maxsize)
