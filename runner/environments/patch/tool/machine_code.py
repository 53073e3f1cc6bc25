"""What the wheel's machine code refers to. A scan for distances finds it, since disassembling it all is too slow."""

from __future__ import annotations

import bisect
import functools
import re
import subprocess
import tempfile
from typing import Any

import numpy

from .elf import FUNCTION, Elf, Section, Symbol

_SCANNED_AT_ONCE = 1 << 24
# A call or a jump, direct or through a pointer, with its distance from the next instruction.
_BRANCH = re.compile(rb"([\xe8\xe9]|\xff[\x15\x25])(?=(....))", re.DOTALL)
# A stub of the PLT ends its jump within these, and the next stub does not.
_STUB_BYTES = 11
_POINTER_BYTES = 8


class MachineCode:
    def __init__(self, elf: Elf, symbols: list[Symbol], dynamic: list[Symbol]) -> None:
        self._elf = elf
        self._dynamic_addresses = numpy.array([symbol.address for symbol in dynamic], numpy.int64)
        self._names: dict[int, list[str]] = {}
        for symbol in symbols:
            if symbol.kind == FUNCTION and symbol.section:
                names = self._names.setdefault(symbol.address, [])
                if symbol.size:  # a function that cannot be reached has no code, and lies at the next one's entry
                    names.append(symbol.name)
        self._starts = sorted(self._names)
        self._limits = sorted({*self._starts, *(s.address + s.size for s in elf.sections if s.is_code)})

    def names_at(self, address: int) -> list[str]:
        return self._names.get(address, [])

    def room_at(self, address: int) -> int:
        """Up to the next function, or the end of the section."""
        following = bisect.bisect_right(self._limits, address)
        return self._limits[following] - address if following < len(self._limits) else 0

    def is_used_outside(self, functions: set[int], symbol: Symbol, objdump: str) -> bool:
        """Whether any other function reaches it relative to RIP, or through an entry of the GOT."""
        extent = _extent(symbol)
        entries = [range(entry, entry + _POINTER_BYTES) for entry, target in self._got.items() if target in extent]
        targets, places = [extent, *entries], []
        for section in self._elf.sections:
            if section.is_code and not section.name.startswith(".plt"):
                places += self._operands_that_reach(targets, section, symbol.kind == FUNCTION)
        users = {self._starts[bisect.bisect_right(self._starts, place) - 1] for place in places} - functions
        if symbol.kind == FUNCTION:
            return bool(users)
        # In 200 MB of code, some bytes look like a distance to any array by chance.
        reached = (address for user in users for address in self._variables_used_by(user, objdump))
        return any(address in target for address in reached for target in targets)

    def _variables_used_by(self, function: int, objdump: str) -> list[int]:
        with tempfile.NamedTemporaryFile(dir=".") as file:
            file.write(self._elf.bytes_at(function, self.room_at(function)))
            file.flush()
            options = ["--disassemble-all", "--target=binary", "--architecture=i386:x86-64", f"--adjust-vma={function}"]
            listing = subprocess.check_output([objdump, *options, file.name], errors="replace")
        return [int(address, 16) for address in re.findall(r"\(%rip\).*# (?:0x)?([0-9a-f]+)", listing)]

    def count_pointers_to(self, symbol: Symbol) -> int:
        """In the library's variables and constants."""
        extent = _extent(symbol)
        return sum(int(numpy.count_nonzero((words >= extent.start) & (words < extent.stop))) for words in self._data)

    def initialisers(self) -> set[int]:
        tables = [section for section in self._elf.sections if section.name in (".init_array", ".ctors")]
        return {address for table in tables for address in self._words(table).tolist() if address in self._names}

    def reached_from(self, functions: set[int]) -> set[int]:
        """These and all that they call by name, directly or not."""
        stubs = [range(s.address, s.address + s.size, 8) for s in self._elf.sections if s.name.startswith(".plt")]
        starts, seen, waiting = self._names, set(functions), list(functions)
        while waiting:
            address = waiting.pop()
            code = self._elf.bytes_at(address, self.room_at(address) if address in starts else _STUB_BYTES)
            for branch in _BRANCH.finditer(code):
                target = address + branch.end(2) + int.from_bytes(branch[2], "little", signed=True)
                if len(branch[1]) > 1:
                    target = self._got.get(target, -1)
                if target not in seen and (target in starts or any(target in table for table in stubs)):
                    seen.add(target)
                    waiting.append(target)
        return seen

    @functools.cached_property
    def _got(self) -> dict[int, int]:
        """From the address of each entry to where it leads."""
        return {
            table.address + position * _POINTER_BYTES: target
            for table in self._elf.sections
            if table.name.startswith(".got")
            for position, target in enumerate(self._words(table).tolist())
        }

    @functools.cached_property
    def _data(self) -> list[Any]:
        return [self._words(section) for section in self._elf.sections if section.name.startswith(".data")]

    def _words(self, section: Section) -> Any:
        return self._elf.relocated_words(section, self._dynamic_addresses)

    def _operands_that_reach(self, targets: list[range], section: Section, with_branches: bool) -> list[int]:
        code, found = self._elf.content(section), []
        for start in range(0, len(code), _SCANNED_AT_ONCE):
            piece = code[start : start + _SCANNED_AT_ONCE + 4]
            precedes_distance = piece[:-4] & 0xC7 == 0x05
            if with_branches:  # a call, a jump, and the second byte of a conditional one
                precedes_distance |= (piece[:-4] & 0xFE == 0xE8) | (piece[:-4] & 0xF0 == 0x80)
            operands = numpy.flatnonzero(precedes_distance) + 1
            distances = piece[operands[:, None] + numpy.arange(4)].view("<i4")[:, 0]
            places = section.address + start + operands
            reached = places + 4 + distances
            if not with_branches:  # an immediate of up to four bytes may follow the distance
                opcodes = piece[operands - 2]
                reached += numpy.isin(opcodes, (0x80, 0x83, 0xC6, 0xF6)) + 4 * numpy.isin(opcodes, (0x81, 0xC7, 0xF7))
            for target in targets:
                found += places[(reached >= target.start) & (reached < target.stop)].tolist()
        return found


def _extent(symbol: Symbol) -> range:
    """A function is reached only at its entry."""
    size = 1 if symbol.kind == FUNCTION else max(symbol.size, 1)
    return range(symbol.address, symbol.address + size)
