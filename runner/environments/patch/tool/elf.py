"""The symbols and relocations of x86-64 ELF files. With numpy, since torch's library has half a million."""

from __future__ import annotations

import mmap
import struct
from pathlib import Path
from typing import Any, NamedTuple

import numpy

LOCAL, STRONG, WEAK = 0, 1, 2
FUNCTION, FILE, THREAD_LOCAL = 2, 4, 6
_RELOCATIONS, _WITHOUT_CONTENT = 4, 8
_WRITABLE, _LOADED, _RUNNABLE, _MERGED, _STRINGS = 1, 2, 4, 16, 32
# The kinds of relocation that write a whole address.
ABSOLUTE, _GOT_ENTRY, _PLT_ENTRY, _RELATIVE = 1, 6, 7, 8
_LARGE_INDEX = 0xFFFF
_SECTION_HEADER = struct.Struct("<IIQQQQIIQQ")
_SYMBOL = numpy.dtype(
    [("name", "<u4"), ("info", "u1"), ("other", "u1"), ("section", "<u2"), ("address", "<u8"), ("size", "<u8")]
)
_RELOCATION = numpy.dtype([("offset", "<u8"), ("kind", "<u4"), ("symbol", "<u4"), ("addend", "<i8")])


class Section(NamedTuple):
    name: str
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    applies_to: int
    alignment: int
    entry_size: int

    @property
    def is_mutable(self) -> bool:
        return bool(self.flags & _WRITABLE) and not self.name.startswith(".data.rel.ro")

    @property
    def is_code(self) -> bool:
        return bool(self.flags & _RUNNABLE)

    @property
    def is_pool(self) -> bool:
        """Of constants, which the linker merges with those of other files."""
        return bool(self.flags & _MERGED)

    @property
    def has_strings(self) -> bool:
        return bool(self.flags & _STRINGS)

    @property
    def has_loaded_content(self) -> bool:
        return bool(self.flags & _LOADED) and self.kind != _WITHOUT_CONTENT


class Symbol(NamedTuple):
    name: str
    kind: int
    binding: int
    is_hidden: bool
    # 0 for one that another file must define.
    section: int
    address: int
    size: int


class Relocation(NamedTuple):
    offset: int
    kind: int
    symbol: int
    addend: int


class Elf:
    def __init__(self, path: Path) -> None:
        with path.open("rb") as stream:
            self._bytes = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        (table,) = struct.unpack_from("<Q", self._bytes, 0x28)
        count, names = struct.unpack_from("<HH", self._bytes, 0x3C)
        # Numbers that do not fit the file's header are in that of section 0.
        first = _SECTION_HEADER.unpack_from(self._bytes, table)
        end = table + (count or first[5]) * _SECTION_HEADER.size
        headers = list(_SECTION_HEADER.iter_unpack(self._bytes[table:end]))
        strings = headers[first[6] if names == _LARGE_INDEX else names][4]
        self.sections = [Section(self._string(strings + header[0]), *header[1:]) for header in headers]
        self._relocations = {s.applies_to: s for s in self.sections if s.kind == _RELOCATIONS}

    def section(self, name: str) -> Section | None:
        return next((section for section in self.sections if section.name == name), None)

    def content(self, section: Section, dtype: Any = numpy.uint8) -> Any:
        return numpy.frombuffer(self._bytes, dtype, section.size // numpy.dtype(dtype).itemsize, section.offset)

    def symbols(self, table: str = ".symtab") -> list[Symbol]:
        section = self.section(table)
        if section is None:
            return []
        strings = self.sections[section.link].offset
        large = self.section(".symtab_shndx")
        indices = self.content(large, "<u4").tolist() if large else []
        found = []
        for position, (name, info, other, index, *extent) in enumerate(self.content(section, _SYMBOL).tolist()):
            home = indices[position] if index == _LARGE_INDEX else index
            found.append(Symbol(self._string(strings + name), info & 15, info >> 4, other & 3 in (1, 2), home, *extent))
        return found

    def relocations_of(self, section: int) -> list[Relocation]:
        table = self._relocations.get(section)
        return list(map(Relocation._make, self.content(table, _RELOCATION).tolist())) if table else []

    def relocations_against(self, symbols: list[int]) -> list[Relocation]:
        """In a library: where the loader writes the addresses of these dynamic symbols."""
        tables = self._relocation_tables()
        return [Relocation._make(row) for t in tables for row in t[numpy.isin(t["symbol"], symbols)].tolist()]

    def relocated_symbols(self) -> set[int]:
        """In a library: the dynamic symbols whose addresses the loader writes somewhere."""
        return {symbol for table in self._relocation_tables() for symbol in numpy.unique(table["symbol"]).tolist()}

    def relocated_words(self, section: Section, symbol_addresses: Any) -> Any:
        """In a library: the section's words as they would be if it were loaded at address 0.

        Packed relocations need no reading, since their words hold that value already.
        """
        words = self.content(section, "<i8").copy()
        for table in self._relocation_tables():
            inside = table[table["offset"] - numpy.uint64(section.address) < words.nbytes]
            is_address = numpy.isin(inside["kind"], (ABSOLUTE, _GOT_ENTRY, _PLT_ENTRY, _RELATIVE))
            positions = (inside["offset"] - numpy.uint64(section.address)) // words.itemsize
            words[positions] = is_address * (symbol_addresses[inside["symbol"]] + inside["addend"])
        return words

    def bytes_at(self, address: int, size: int) -> bytes:
        section = next(s for s in self.sections if s.address and 0 <= address - s.address < s.size)
        start = section.offset + address - section.address
        return self._bytes[start : start + size]

    def _relocation_tables(self) -> list[Any]:
        """The loader's. Those that `--emit-relocs` keeps are not loaded."""
        return [self.content(s, _RELOCATION) for s in self.sections if s.kind == _RELOCATIONS and s.has_loaded_content]

    def _string(self, offset: int) -> str:
        return self._bytes[offset : self._bytes.find(b"\0", offset)].decode(errors="replace")
