"""What the wheel's machine code refers to. Distances are matched exactly, so no disassembler is needed."""

from __future__ import annotations

import bisect
import re

import numpy

from .elf import FUNCTION, Elf, Symbol

_SCANNED_AT_ONCE = 1 << 24
# A call or a jump, direct or through a pointer, with its distance from the next instruction.
_BRANCH = re.compile(rb"([\xe8\xe9]|\xff[\x15\x25])(?=(....))", re.DOTALL)
# A stub of the PLT ends its jump within these, and the next stub does not.
_STUB_BYTES = 11


class MachineCode:
    def __init__(self, elf: Elf, symbols: list[Symbol], dynamic: list[Symbol]) -> None:
        self._elf, self._dynamic = elf, dynamic
        self._starts = sorted({symbol.address for symbol in symbols if symbol.kind == FUNCTION and symbol.section})

    def room_at(self, address: int) -> int:
        following = bisect.bisect_right(self._starts, address)
        return self._starts[following] - address if following < len(self._starts) else 0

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

    def initialisers(self) -> set[int]:
        table = self._elf.section(".init_array")
        return {relocation.addend for relocation in self._elf.relocations_in(table)} if table else set()

    def reached_from(self, functions: set[int]) -> set[int]:
        """These and all that they call by name, directly or not."""
        exported = [index for index, symbol in enumerate(self._dynamic) if symbol.kind == FUNCTION and symbol.section]
        pointers = {r.offset: self._dynamic[r.symbol].address for r in self._elf.relocations_against(exported)}
        stubs = [range(s.address, s.address + s.size, 8) for s in self._elf.sections if s.name.startswith(".plt")]
        starts, seen, waiting = set(self._starts), set(functions), list(functions)
        while waiting:
            address = waiting.pop()
            code = self._elf.bytes_at(address, self.room_at(address) if address in starts else _STUB_BYTES)
            for branch in _BRANCH.finditer(code):
                target = address + branch.end(2) + int.from_bytes(branch[2], "little", signed=True)
                if len(branch[1]) > 1:
                    target = pointers.get(target, -1)
                if target not in seen and (target in starts or any(target in table for table in stubs)):
                    seen.add(target)
                    waiting.append(target)
        return seen
