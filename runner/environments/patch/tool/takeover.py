"""Which of the wheel's symbols the recompiled files take over, as they would if the library were linked again."""

from __future__ import annotations

import functools
from typing import Collection

from . import edits
from .elf import FUNCTION, STRONG, THREAD_LOCAL, Symbol
from .library import WheelLibrary
from .objects import CompiledFile, capability_of

# `jmp *0(%rip)` and an address.
JUMP_BYTES = 14


def is_kernel_slot(name: str) -> bool:
    """What REGISTER_DISPATCH defines."""
    return name.startswith("_ZN2at6native12DispatchStubI")


def global_names(originals: list[CompiledFile], changed: list[CompiledFile]) -> set[str]:
    """What the wheel cannot have as private to a file. A C name that is only needed may be, in a file of C."""
    needed = {name for file in changed for name in file.needed if name.startswith("_Z")}
    return needed.union(*(file.defined for file in originals))


def _definitions(files: list[CompiledFile]) -> dict[str, tuple[CompiledFile, Symbol]]:
    """The linker takes a strong definition, and otherwise the first."""
    everything = [(file, symbol) for file in files for symbol in file.defined.values()]
    strong = [pair for pair in everything if pair[1].binding == STRONG]
    return {symbol.name: (file, symbol) for file, symbol in [*reversed(everything), *strong]}


class Takeover:
    def __init__(
        self,
        wheel: WheelLibrary,
        originals: list[CompiledFile],
        changed: list[CompiledFile],
        objdump: str,
        skipped: Collection[str] = (),
    ) -> None:
        """`skipped` are the capabilities that the kernel files were not compiled for."""
        self.skipped = skipped
        self.wheel, self.originals, self.changed = wheel, originals, changed
        self._objdump = objdump
        self.counterparts = {file: wheel.counterpart(file) for file in originals}
        self.old, self.new = _definitions(originals), _definitions(changed)
        self.removed = {name: pair for name, pair in self.old.items() if self._is_removed(name)}
        self.needed = {name for file in changed for name in file.needed} - self.new.keys()

    @functools.cached_property
    def replaced_functions(self) -> list[str]:
        return [
            name
            for name, (_, symbol) in self.new.items()
            if symbol.kind == FUNCTION and name in self.wheel.shared
            if self.is_strong(name)
            or self._may_be_our_copy(name)
            or (self.suits_any_caller(name) and self.is_edited(name))
        ]

    def _may_be_our_copy(self, name: str) -> bool:
        """Whether the copy of an inline function or a template that the linker kept came from one of these files."""
        if "DEFAULT" in self.skipped and not self.suits_any_caller(name):
            return False  # a place does not tell it from the copy of the default object beside it
        address = self.wheel.shared[name].address
        is_ordinary = address in self.wheel.ordinary_code
        # Where its place does not tell, it is replaced if that is safe.
        return any(
            address in linked.addresses if linked.addresses and is_ordinary else self.suits_any_caller(name)
            for file, linked in self.counterparts.items()
            if name in file.defined
        )

    def suits_any_caller(self, name: str) -> bool:
        """False where our copy would give vector code to a generic caller."""
        capability = self.new[name][0].capability
        return capability in ("", "DEFAULT") or capability in name

    def is_edited(self, name: str) -> bool:
        """This needs no knowledge of where a linker puts things."""
        if name not in self.old or name not in self.new or self.old[name][0].path == self.new[name][0].path:
            return False
        return edits.differ(self.old[name], self.new[name])

    @functools.cached_property
    def outgoing_functions(self) -> list[str]:
        """The wheel's shared functions that are to run no more."""
        gone = [name for name, (_, symbol) in self.removed.items() if symbol.kind == FUNCTION]
        return [*gone, *self.replaced_functions]

    @functools.cached_property
    def retired_functions(self) -> set[int]:
        """The addresses of the wheel's functions that will no longer run."""
        local = {s.address for linked in self.counterparts.values() for s in linked.local_functions.values()}
        by_name = {self.wheel.shared[name].address for name in self.outgoing_functions if name in self.wheel.looked_up}
        return {address for address in (*local, *by_name, *self.jumps()) if not self.is_folded(address)}

    def is_folded(self, address: int) -> bool:
        """Whether the code here is also that of a function which these files do not have."""
        return not self._own_names.issuperset(self.wheel.code.names_at(address))

    @functools.cached_property
    def _own_names(self) -> set[str]:
        return {
            *self.old,
            *self.new,
            *(name for linked in self.counterparts.values() for name in linked.local_functions),
        }

    def has_other_users(self, name: str) -> bool:
        """Whether something that stays in use reaches the wheel's own definition."""
        code, symbol = self.wheel.code, self.wheel.shared[name]
        # A file's own pointer to a function may be in a table of virtual functions, which other files use.
        own_pointers = 0 if symbol.kind == FUNCTION else sum(file.count_pointers_to(name) for file in self.originals)
        if code.count_pointers_to(symbol) > own_pointers:
            return True
        return code.is_used_outside(self.retired_functions, symbol, self._objdump)

    def is_strong(self, name: str) -> bool:
        return any(name in side and side[name][1].binding == STRONG for side in (self.old, self.new))

    def exports(self) -> set[str]:
        """All else stays private, or vector code of ours could serve a caller on a CPU that cannot run it."""
        functions = set(self.replaced_functions)
        return {
            name
            for name, (file, symbol) in self.new.items()
            if not symbol.is_hidden
            and (symbol.binding == STRONG or name in functions or (symbol.kind != FUNCTION and file.is_mutable(symbol)))
        }

    def jumps(self) -> dict[int, str]:
        """From the entry of each old function to its name. Callers inside the wheel reach a hidden one directly."""
        outgoing = [self.wheel.shared[name] for name in self.outgoing_functions]
        entries = {symbol.address: symbol.name for symbol in outgoing if symbol.size}
        return {
            address: name
            for address, name in entries.items()
            if self.wheel.code.room_at(address) >= JUMP_BYTES and not self.is_folded(address)
        }

    def borrowed_functions(self) -> dict[str, int]:
        """Those that the files call and the wheel does not export, with their addresses."""
        hidden = (self.needed & self.wheel.shared.keys()) - self.wheel.exported.keys()
        names = hidden | self._default_copies()
        return {name: self.wheel.shared[name].address for name in names if self.wheel.shared[name].kind == FUNCTION}

    def _default_copies(self) -> set[str]:
        """Without the default object we have these only as vector code, which a full build would not run."""
        if "DEFAULT" not in self.skipped:
            return set()
        wheel = self.wheel
        # This processor may be unable to run a copy from there.
        avx512 = [wheel.locate(file).addresses or () for file in wheel.files if capability_of(file.name) == "AVX512"]
        unchanged = (self.new.keys() & self.old.keys() & wheel.shared.keys()) - set(self.replaced_functions)
        return {
            name
            for name in unchanged
            if not self.suits_any_caller(name) and not any(wheel.shared[name].address in place for place in avx512)
        }

    @functools.cached_property
    def barred(self) -> dict[str, str]:
        """From each kernel slot and strong function of a skipped object to its capability. These lead to old code."""
        twins = {
            name.replace(f"{len(file.capability)}{file.capability}", f"{len(other)}{other}"): other
            for name, (file, symbol) in (*self.old.items(), *self.new.items())
            if file.capability and (is_kernel_slot(name) or (symbol.kind, symbol.binding) == (FUNCTION, STRONG))
            for other in self.skipped
        }
        return {name: other for name, other in twins.items() if name not in self.old and name not in self.new}

    def barred_entries(self) -> dict[int, str]:
        code = self.wheel.code
        entries = {self.wheel.shared[name].address: name for name in self.barred if name in self.wheel.shared}
        return {
            address: name
            for address, name in entries.items()
            if code.names_at(address) == [name] and code.room_at(address) >= JUMP_BYTES
        }

    def watched_references(self, exports: set[str]) -> list[tuple[str, int, int]]:
        """The name, place and addend of each pointer in the wheel that must lead to our definition."""
        stopped = {*self.removed, *self.barred}
        names = {n for n in exports if n in stopped or (self.is_strong(n) and self.new[n][1].kind != THREAD_LOCAL)}
        return [(name, relocation.offset, relocation.addend) for name, relocation in self.wheel.references_to(names)]

    def places_in_wheel(self) -> dict[tuple[CompiledFile, str], int]:
        """From the section of each new function that the wheel has too, to its address there."""
        local = {(file.source, file.capability): linked.local_functions for file, linked in self.counterparts.items()}
        places = {}
        for file in self.changed:
            theirs = local.get((file.source, file.capability), {})
            pairs = [(symbol, theirs.get(name)) for name, symbol in file.local_functions.items()]
            pairs += [(s, self.wheel.shared.get(n)) for n, s in file.defined.items() if self.new[n][0] is file]
            places.update({(file, file.section_of(ours)): other.address for ours, other in pairs if other})
        return {place: address for place, address in places.items() if place[1].startswith(".text._Z")}

    def equal_sizes(self) -> tuple[int, int]:
        """How many of the unchanged files' functions are as large as the wheel's, and how many there are."""
        equal = total = 0
        for file, linked in self.counterparts.items():
            pairs = [(symbol, linked.local_functions.get(name)) for name, symbol in file.local_functions.items()]
            pairs += [(s, self.wheel.shared.get(name)) for name, s in file.defined.items() if s.binding == STRONG]
            for ours, other in pairs:
                # Initialisers are named after their file, and the cold half of a function is not counted twice.
                if ours.kind == FUNCTION and not ours.name.startswith("_GLOBAL__") and ".cold" not in ours.name:
                    total += 1
                    equal += other is not None and other.size == ours.size
        return equal, total

    def _is_removed(self, name: str) -> bool:
        return self.old[name][1].binding == STRONG and name not in self.new and name in self.wheel.shared
