"""Whether two compiled functions differ, by themselves or in anything of their files that they use."""

from __future__ import annotations

import functools

from .elf import LOCAL, Relocation, Symbol
from .objects import CompiledFile


def differ(one: tuple[CompiledFile, Symbol], other: tuple[CompiledFile, Symbol]) -> bool:
    return _contents_from(*one) != _contents_from(*other)


def _contents_from(file: CompiledFile, function: Symbol) -> list[object]:
    """Each function has a section of its own, so its relocations are its uses."""
    sections, seen, contents = [function.section], {function.section}, []
    for section in sections:
        content, used = _read(file, section)
        contents.append(content)
        for other in used:
            if other not in seen:
                seen.add(other)
                sections.append(other)
    return contents


@functools.lru_cache(maxsize=None)
def _read(file: CompiledFile, index: int) -> tuple[object, list[int]]:
    """What a section holds, and the sections that it uses. Private names are left out, since they are numbered."""
    section = file.elf.sections[index]
    references: list[object] = []
    used = []
    for relocation in file.elf.relocations_of(index):
        target = file.symbols[relocation.symbol]
        if target.binding == LOCAL and file.elf.sections[target.section].is_pool:
            references.append((relocation.offset, _constant(file, target, relocation)))
            continue
        place = target.address if target.binding == LOCAL else target.name
        references.append((relocation.offset, place, relocation.addend))
        if target.section:
            used.append(target.section)
    content = file.elf.content(section).tobytes() if section.has_loaded_content else b""
    return (content, references), used


def _constant(file: CompiledFile, target: Symbol, relocation: Relocation) -> bytes:
    """One string or number out of a pool that the whole file shares."""
    pool = file.elf.sections[target.section]
    start = target.address if target.name else relocation.addend
    rest: bytes = file.elf.content(pool)[start:].tobytes()
    if not pool.has_strings:
        return rest[: pool.entry_size]
    return rest.partition(b"\0")[0] if pool.entry_size == 1 else rest
