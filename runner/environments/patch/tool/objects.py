"""One compiled file: what it defines, what it needs, and what it does when it is loaded."""

from __future__ import annotations

import re
from pathlib import Path

from .elf import ABSOLUTE, FUNCTION, LOCAL, STRONG, Elf, Symbol

_CALL, _JUMP = 0xE8, 0xE9


def capability_of(name_in_wheel: str) -> str:
    """A kernel file is linked once for each, as NAME.cpp.AVX2.cpp. Empty for a file that is compiled only once."""
    match = re.search(r"\.cpp\.(\w+)\.cpp$", name_in_wheel)
    return match[1] if match else ""


class CompiledFile:
    def __init__(self, path: Path, source: str, name_in_wheel: str) -> None:
        self.path, self.source, self.name_in_wheel = path, source, name_in_wheel
        self.elf = Elf(path)
        self.symbols = self.elf.symbols()
        shared = [symbol for symbol in self.symbols if symbol.binding != LOCAL]
        self.defined = {symbol.name: symbol for symbol in shared if symbol.section}
        self.needed = {symbol.name for symbol in shared if not symbol.section}
        self.local_functions = {s.name: s for s in self.symbols if s.binding == LOCAL and s.kind == FUNCTION}
        self.capability = capability_of(name_in_wheel)

    def section_of(self, symbol: Symbol) -> str:
        return self.elf.sections[symbol.section].name

    def is_mutable(self, symbol: Symbol) -> bool:
        return self.elf.sections[symbol.section].is_mutable

    def count_pointers_to(self, name: str) -> int:
        """In the file's variables and constants."""
        return sum(
            relocation.kind == ABSOLUTE and self.symbols[relocation.symbol].name == name
            for index, section in enumerate(self.elf.sections)
            if section.name.startswith(".data")
            for relocation in self.elf.relocations_of(index)
        )

    def without_line_numbers(self) -> list[object]:
        """Equal for two files that run alike."""
        elf, names = self.elf, [symbol.name or self.section_of(symbol) for symbol in self.symbols]
        return [
            (elf.content(section).tobytes(), [(r.offset, names[r.symbol], r.addend) for r in elf.relocations_of(index)])
            for index, section in enumerate(elf.sections)
            if section.has_loaded_content
        ]

    def at_load_time(self) -> tuple[set[str], set[str]]:
        """What the static initialisers call that may lie in another file, and which shared variables they use.

        Each function has a section of its own, so its relocations are its calls.
        """
        elf = self.elf
        waiting = [
            self.symbols[relocation.symbol].section
            for index, section in enumerate(elf.sections)
            if section.name.startswith((".init_array", ".ctors"))
            for relocation in elf.relocations_of(index)
        ]
        seen, calls, variables = set(waiting), set(), set()
        while waiting:
            index = waiting.pop()
            code = elf.content(elf.sections[index])
            for relocation in elf.relocations_of(index):
                target = self.symbols[relocation.symbol]
                if code[relocation.offset - 1] not in (_CALL, _JUMP):
                    if target.binding != LOCAL and target.kind != FUNCTION:
                        variables.add(target.name)
                elif not target.section or (target.binding == STRONG and not target.is_hidden):
                    calls.add(target.name)
                elif target.section not in seen:
                    seen.add(target.section)
                    waiting.append(target.section)
        return calls, variables
