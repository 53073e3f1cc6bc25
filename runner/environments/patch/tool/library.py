"""The wheel's `libtorch_cpu.so`, and which of its code came from which source file."""

from __future__ import annotations

import bisect
from dataclasses import dataclass, field
from pathlib import Path

import numpy

from . import Refusal
from .elf import FILE, FUNCTION, LOCAL, STRONG, Elf, Relocation, Symbol
from .objects import CompiledFile

_SYMBOLIC, _FLAGS, _SYMBOLIC_FLAG = 16, 30, 2
_SCANNED_AT_ONCE = 1 << 24


@dataclass
class LinkedFile:
    """One object as it went into the library."""

    name: str
    local_functions: dict[str, Symbol] = field(default_factory=dict)
    # All of its code lies here, with the inline functions and templates whose copy the linker took from it.
    # The neighbours set the bounds, so a little of their code does too.
    addresses: range = range(0)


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
        self._files: list[LinkedFile] = []
        symbols = self._elf.symbols()
        for symbol in symbols:
            if symbol.kind == FILE:
                self._files.append(LinkedFile(symbol.name))
            elif not (symbol.section and self._files):
                continue
            elif symbol.binding != LOCAL or not self._files[-1].name:  # GNU ld lists the hidden ones under no name
                self.shared[symbol.name] = symbol
            elif symbol.kind == FUNCTION:
                self._files[-1].local_functions[symbol.name] = symbol
        if not self._files or self._files[-1].name:
            raise Refusal(f"the wheel's {path.name} has no symbol table of GNU ld")
        self._refuse_symbolic_binding()
        self._starts = sorted({symbol.address for symbol in symbols if symbol.kind == FUNCTION})
        self._locate_files()

    def counterpart(self, compiled: CompiledFile) -> LinkedFile | None:
        """The table has no folders, and several files are called Copy.cpp."""
        own = [s.name for s in compiled.defined.values() if s.binding == STRONG and s.kind == FUNCTION]
        addresses = [self.shared[name].address for name in own if name in self.shared]

        def likeness(file: LinkedFile) -> tuple[int, int]:
            inside = sum(address in file.addresses for address in addresses)
            return inside, len(file.local_functions.keys() & compiled.local_functions.keys())

        return max((file for file in self._files if file.name == compiled.name_in_wheel), key=likeness, default=None)

    @property
    def capabilities(self) -> set[str]:
        """A kernel file is linked once for each, as NAME.cpp.AVX2.cpp."""
        return {file.name.split(".")[-2] for file in self._files if ".cpp." in file.name and file.name.endswith(".cpp")}

    def room_at(self, address: int) -> int:
        following = bisect.bisect_right(self._starts, address)
        return self._starts[following] - address if following < len(self._starts) else 0

    def references_to(self, names: set[str]) -> list[tuple[str, Relocation]]:
        positions = [position for position, symbol in enumerate(self._dynamic) if symbol.name in names]
        return [(self._dynamic[r.symbol].name, r) for r in self._elf.relocations_against(positions)]

    def users_of(self, variable: Symbol) -> set[int]:
        """The addresses of the functions that reach a hidden variable, which they do relative to RIP."""
        text = self._elf.section(".text")
        assert text
        code, users = self._elf.content(text), []
        for start in range(0, len(code), _SCANNED_AT_ONCE):
            piece = code[start : start + _SCANNED_AT_ONCE + 4]
            operands = numpy.flatnonzero(piece[:-4] & 0xC7 == 0x05) + 1
            distances = piece[operands[:, None] + numpy.arange(4)].view("<i4")[:, 0]
            places = text.address + start + operands
            # An immediate of up to four bytes may follow the distance.
            inside = places + 4 + distances - variable.address
            has_immediate = numpy.isin(piece[operands - 2], (0x80, 0x81, 0x83, 0xC6, 0xC7, 0xF6, 0xF7))
            inside += has_immediate * numpy.where(numpy.isin(piece[operands - 2], (0x81, 0xC7, 0xF7)), 4, 1)
            users += places[(inside >= 0) & (inside < max(variable.size, 1))].tolist()
        return {self._starts[bisect.bisect_right(self._starts, place) - 1] for place in users}

    def _refuse_symbolic_binding(self) -> None:
        section = self._elf.section(".dynamic")
        entries = dict(self._elf.content(section, "<u8").reshape(-1, 2).tolist()) if section else {}
        if _SYMBOLIC in entries or entries.get(_FLAGS, 0) & _SYMBOLIC_FLAG:
            raise Refusal(f"the wheel's {self.path.name} was linked with -Bsymbolic, which fixes its kernels")

    def _locate_files(self) -> None:
        """GNU ld puts cold code first, then the initialisers, then each file's other code in the table's order."""
        functions = [symbol for file in self._files for symbol in file.local_functions.values()]
        self.ordinary_code = 1 + max(
            (s.address for s in functions if s.name.startswith("_GLOBAL__sub_I_") or s.name.endswith(".cold")),
            default=0,
        )
        own = [[s.address for s in f.local_functions.values() if s.address >= self.ordinary_code] for f in self._files]
        starts, start = [], self.ordinary_code
        for addresses in own:
            starts.append(start)
            start = max(addresses) + 1 if addresses else start
        end = self._starts[-1] + 1
        for file, addresses, start in reversed(list(zip(self._files, own, starts))):
            file.addresses = range(start, end)
            end = min(addresses, default=end)
