"""The ways of building a wheel that rule out a patch of any file. None needs a compile to be seen."""

from __future__ import annotations

import re
from typing import Iterable

from . import UnfitWheel
from .elf import FUNCTION, WEAK
from .library import WheelLibrary
from .objects import capability_of
from .takeover import is_kernel_slot

# Those whose flags the runner knows.
CAPABILITIES = ("DEFAULT", "AVX2", "AVX512")
_WHOLE_PROGRAM_FLAG = re.compile(r"-f(lto|auto-profile|profile-(instr-|sample-)?use)(=.*)?")
_CONSTRUCTOR_VARIANT = re.compile(r"(?<=[CDI])[012]")


def check(wheel: WheelLibrary, flags: Iterable[str]) -> None:
    """`flags` are the compiler's, as the wheel states them."""
    _optimised_as_a_whole(wheel, flags)
    _unlisted_files(wheel)
    _unknown_capabilities(wheel)
    _fixed_kernels(wheel)
    _folded_code(wheel)
    _reordered_code(wheel)


def _optimised_as_a_whole(wheel: WheelLibrary, flags: Iterable[str]) -> None:
    """Then one file's code may be inlined in another's, and a file compiled alone does not run as the wheel's does."""
    for flag in flags:
        if match := _WHOLE_PROGRAM_FLAG.fullmatch(flag):
            raise UnfitWheel(f"the wheel was compiled with -f{match[1]}, which a single file cannot be")
    # ThinLTO keeps the files' names, and renames the private functions that it lets other files use.
    if any(name.startswith("_ZN2at") and ".llvm." in name for name in wheel.shared):
        raise UnfitWheel("the wheel was built with link-time optimisation, which mixes the code of its files")
    if wheel.elf.section(".note.bolt_info"):
        raise UnfitWheel("the wheel's code was rewritten by BOLT, which mixes the code of its files")


def _unlisted_files(wheel: WheelLibrary) -> None:
    """Every torch has kernel files with private functions."""
    if not wheel.shared:
        raise UnfitWheel(f"the wheel's {wheel.path.name} has no symbol table")
    has_kernels = any(file.local_functions for file in wheel.files if capability_of(file.name))
    # The linker's own hidden symbol shows that hidden ones were told from private ones.
    if not has_kernels or "_DYNAMIC" not in wheel.shared:
        raise UnfitWheel(
            f"the wheel's {wheel.path.name} does not tell which file each function is from, "
            "as after link-time optimisation or a partial strip"
        )


def _unknown_capabilities(wheel: WheelLibrary) -> None:
    if unknown := {capability_of(file.name) for file in wheel.files} - {"", *CAPABILITIES}:
        raise UnfitWheel(f"the wheel has its kernels for {min(unknown)} too, whose flags are not known")


def _fixed_kernels(wheel: WheelLibrary) -> None:
    slots = set(filter(is_kernel_slot, wheel.shared))
    if slots and not slots & wheel.looked_up:
        raise UnfitWheel(
            f"the wheel's {wheel.path.name} was linked with -Bsymbolic or the like, which fixes its kernels"
        )


def _folded_code(wheel: WheelLibrary) -> None:
    """gold leaves out the name of a private function that it folds, so no entry is known to be one function's alone.

    Only a linker gives two inline functions or templates one address, unless one of them has no code.
    """
    names: dict[int, str] = {}
    for symbol in wheel.exported.values():
        if (symbol.kind, symbol.binding) == (FUNCTION, WEAK) and symbol.size and symbol.name.startswith("_Z"):
            name = _CONSTRUCTOR_VARIANT.sub("", symbol.name)
            if names.setdefault(symbol.address, name) != name:
                raise UnfitWheel(f"the wheel's {wheel.path.name} was linked with --icf, which merges equal functions")


def _reordered_code(wheel: WheelLibrary) -> None:
    """A list of functions to put first breaks up few files, and `traps.py` refuses only those."""
    kernels = [file for file in wheel.files if capability_of(file.name) and len(file.local_functions) > 1]
    scattered = [file for file in kernels if not wheel.locate(file).is_in_one_piece]
    if 2 * len(scattered) > len(kernels):
        raise UnfitWheel(f"the functions of the wheel's {wheel.path.name} were reordered across its files")
