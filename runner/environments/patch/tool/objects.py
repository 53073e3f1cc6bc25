"""One compiled file: what it defines, what it needs, and what it does when it is loaded."""

from __future__ import annotations

from pathlib import Path

from .elf import FUNCTION, LOCAL, STRONG, Elf, Symbol

_CALL, _JUMP = 0xE8, 0xE9


class CompiledFile:
    def __init__(self, path: Path, source: str, name_in_wheel: str) -> None:
        self.path, self.source, self.name_in_wheel = path, source, name_in_wheel
        self._elf = Elf(path)
        self._symbols = self._elf.symbols()
        shared = [symbol for symbol in self._symbols if symbol.binding != LOCAL]
        self.defined = {symbol.name: symbol for symbol in shared if symbol.section}
        self.needed = {symbol.name for symbol in shared if not symbol.section}
        self.local_functions = {s.name: s for s in self._symbols if s.binding == LOCAL and s.kind == FUNCTION}

    @property
    def capability(self) -> str:
        """Empty for a file that is compiled only once."""
        return self.name_in_wheel.split(".")[-2] if ".cpp." in self.name_in_wheel else ""

    def section_of(self, symbol: Symbol) -> str:
        return self._elf.sections[symbol.section].name

    def is_mutable(self, symbol: Symbol) -> bool:
        return self._elf.sections[symbol.section].is_mutable

    def without_line_numbers(self) -> list[object]:
        """Equal for two files that run alike."""
        elf, names = self._elf, [symbol.name or self.section_of(symbol) for symbol in self._symbols]
        return [
            (elf.content(section).tobytes(), [(r.offset, names[r.symbol], r.addend) for r in elf.relocations_of(index)])
            for index, section in enumerate(elf.sections)
            if section.has_loaded_content
        ]

    def at_load_time(self) -> tuple[set[str], set[str]]:
        """What the static initialisers call that may lie in another file, and which shared variables they use.

        Each function has a section of its own, so its relocations are its calls.
        """
        elf = self._elf
        waiting = [
            self._symbols[relocation.symbol].section
            for index, section in enumerate(elf.sections)
            if section.name.startswith((".init_array", ".ctors"))
            for relocation in elf.relocations_of(index)
        ]
        seen, calls, variables = set(waiting), set(), set()
        while waiting:
            index = waiting.pop()
            code = elf.content(elf.sections[index])
            for relocation in elf.relocations_of(index):
                target = self._symbols[relocation.symbol]
                if code[relocation.offset - 1] not in (_CALL, _JUMP):
                    if target.binding != LOCAL and target.kind != FUNCTION:
                        variables.add(target.name)
                elif not target.section or (target.binding == STRONG and not target.is_hidden):
                    calls.add(target.name)
                elif target.section not in seen:
                    seen.add(target.section)
                    waiting.append(target.section)
        return calls, variables
