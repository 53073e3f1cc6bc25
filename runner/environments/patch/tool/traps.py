"""The ways in which a patch could leave the wheel's old code or state in use. Each rules the patch out."""

from __future__ import annotations

import re

from . import BrokenSource, Refusal, UnfitWheel, edits
from .elf import FUNCTION, STRONG, THREAD_LOCAL
from .takeover import Takeover, is_kernel_slot

# What an initialiser may call in torch's own libraries. These only compute a value, or raise an error.
_HARMLESS_TWICE = (
    "_ZN3c106detail",
    "_ZN3c105Error",
    "_ZN3c105utils",
    "_ZN3c106Symbol",
    "_ZN3c106Scalar",
    "_ZN6caffe28TypeMeta",
)
_TORCH_NAMESPACES = ("2at", "3c10", "5torch", "6caffe2")
# Names from headers outside native/. No patch changes those, and their variables may exist once in each library.
_FOREIGN = re.compile(
    r"(?!_Z)|_Z(GV|[ZNKROL])*(S[abdiost]|9__gnu_cxx|3c10|6caffe2|5torch|3fmt|6fbgemm|2at(?!6native|4meta|6sparse))"
)


def check(takeover: Takeover) -> None:
    _dangling_uses(takeover)
    _scattered_code(takeover)
    _edits_left_out(takeover)
    _unreachable_entries(takeover)
    _parted_aliases(takeover)
    _work_at_load_time(takeover)
    _use_at_load_time(takeover)
    _hidden_state(takeover)


def _dangling_uses(takeover: Takeover) -> None:
    for file in takeover.changed:
        if gone := sorted(file.needed & takeover.removed.keys()):
            raise BrokenSource(f"{file.source}: undefined reference to {gone[0]}, which the change removes")


def _scattered_code(takeover: Takeover) -> None:
    """Then a place no longer tells whose copy of an inline function the linker kept."""
    for file, linked in takeover.counterparts.items():
        if not linked.is_in_one_piece:
            raise UnfitWheel(f"in the wheel, the code of {file.source} does not lie in one piece")


def _edits_left_out(takeover: Takeover) -> None:
    """An edited inline function is replaced wherever it lies, unless we have it only as vector code."""
    replaced = set(takeover.replaced_functions)
    for name, (file, symbol) in takeover.new.items():
        is_left = symbol.kind == FUNCTION and name in takeover.wheel.shared and name not in replaced
        if is_left and is_native(takeover, name) and takeover.is_edited(name):
            raise Refusal(f"{name} changes in {file.source} for {file.capability}, but other code may call it too")


def _unreachable_entries(takeover: Takeover) -> None:
    """An old function without a jump runs on for each caller that does not look it up by name."""
    wheel, jumps = takeover.wheel, takeover.jumps()
    for name in takeover.outgoing_functions:
        address = wheel.shared[name].address
        if address in jumps or name in wheel.looked_up or not (takeover.is_strong(name) or takeover.is_edited(name)):
            continue
        if not takeover.has_other_users(name):
            continue
        source = (takeover.new.get(name) or takeover.old[name])[0].source
        if takeover.is_folded(address):
            raise UnfitWheel(f"in the wheel, {name} of {source} shares its code with a function of another file")
        raise Refusal(f"{name} in {source} is called directly, and too short to be redirected")


def _parted_aliases(takeover: Takeover) -> None:
    """One entry has one jump, though the change may have made two functions of what was one."""
    wheel, jumps = takeover.wheel, takeover.jumps()
    for name in takeover.replaced_functions:
        target = jumps.get(wheel.shared[name].address, name)
        if target == name or name in wheel.looked_up:
            continue
        is_parted = target in takeover.removed or edits.differ(takeover.new[name], takeover.new[target])
        matters = takeover.is_strong(name) or takeover.is_edited(name) or takeover.is_edited(target)
        if is_parted and matters and takeover.has_other_users(name):
            source = takeover.new[name][0].source
            raise Refusal(f"{name} in {source} is called directly, and shares its code with another function")


def _work_at_load_time(takeover: Takeover) -> None:
    """The wheel's initialisers still run, and then ours."""
    for file in (*takeover.originals, *takeover.changed):
        calls, variables = file.at_load_time()
        for name in sorted(calls):
            is_torchs = name.lstrip("_ZNK").startswith(_TORCH_NAMESPACES) or name in takeover.new
            if is_torchs and not name.startswith(_HARMLESS_TWICE):
                raise Refusal(f"{file.source} calls {name} when torch is loaded, which would now happen twice")
        for name in sorted(variables & takeover.wheel.exported.keys()):
            is_foreign = name in file.defined and not is_native(takeover, name)
            if takeover.wheel.is_variable(name) and not (is_foreign or is_kernel_slot(name)):
                raise Refusal(f"{file.source} uses {name} when torch is loaded, which would now happen twice")


def _use_at_load_time(takeover: Takeover) -> None:
    """The other files' initialisers run before the new code is set up and in charge."""
    wheel = takeover.wheel
    reached = wheel.code.reached_from(wheel.code.initialisers() - takeover.retired_functions)
    for name in takeover.replaced_functions:
        if wheel.shared[name].address in reached and is_native(takeover, name):
            source = takeover.new[name][0].source
            raise Refusal(f"another file calls {name} of {source} when torch is loaded, before a patch is in charge")


def _hidden_state(takeover: Takeover) -> None:
    """The rest of the wheel keeps its own copy of a variable that it does not look up by name."""
    wheel = takeover.wheel
    for name, (file, symbol) in takeover.new.items():
        if symbol.kind == FUNCTION or name not in wheel.shared or name in wheel.looked_up:
            continue
        if not (symbol.binding == STRONG or (file.is_mutable(symbol) and is_native(takeover, name))):
            continue
        if symbol.kind == THREAD_LOCAL or takeover.has_other_users(name):
            raise Refusal(f"{file.source} shares the variable {name} with other files, and the wheel hides it")


def is_native(takeover: Takeover, name: str) -> bool:
    return takeover.is_strong(name) or not _FOREIGN.match(name)
