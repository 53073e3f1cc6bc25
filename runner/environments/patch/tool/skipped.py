"""A kernel file may be compiled for only some capabilities. The wheel's objects of the others then stay as they are.

That is faithful unless their code still runs. Of an inline function or a template without the capability in its name,
the linker keeps one copy for all callers, and that is usually the default object's.
"""

from __future__ import annotations

import collections
import functools
import re
import subprocess
from typing import Any, Callable, Counter, Iterable

from . import Refusal
from .elf import FUNCTION, STRONG
from .link import demangled
from .objects import capability_of
from .symbol_table import LinkedFile
from .takeover import Takeover
from .traps import is_native


def check(takeover: Takeover, job: dict[str, Any], compiler: str, command_for: Callable[[Any], list[str]]) -> None:
    """Raises Refusal where the other capabilities must be compiled too."""
    _shared_edits(takeover)
    _calls_by_name(takeover)
    if [file.path for file in takeover.originals] == [file.path for file in takeover.changed]:
        return

    @functools.lru_cache(maxsize=None)
    def lines(source: str, name_in_wheel: str, tree: str) -> list[str]:
        for entry in (*job["originals"], *job["changed"], *job["skipped"]):
            if (entry["source"], entry["name_in_wheel"], entry["tree"]) == (source, name_in_wheel, tree):
                return _preprocessed(command_for(entry), tree, capability_of(name_in_wheel))
        return []  # the change deletes it

    for entry in job["skipped"]:
        source = entry["source"]
        supplied = _supplied_by(takeover, entry["name_in_wheel"]) if entry["tree"] == "original" else []
        if not supplied:
            continue
        compiled = next(file.name_in_wheel for file in takeover.originals if file.source == source)
        theirs = [lines(source, entry["name_in_wheel"], tree) for tree in ("original", "changed")]
        ours = [lines(source, compiled, tree) for tree in ("original", "changed")]
        if _edits(*theirs) - _edits(*ours):
            raise Refusal(f"{source} has an edit for another capability, whose object has functions that all share")
        # What exists only there may use edited code, and none of our objects would show that.
        only_theirs = set(re.findall(r"\w+", " ".join(set(theirs[0]) - set(ours[0]))))
        for name in supplied:
            if name not in takeover.old and _own_name(demangled(name, compiler)) in only_theirs:
                raise Refusal(f"{source} has {name} only for another capability, and any code may call it")


def _shared_edits(takeover: Takeover) -> None:
    """A full build would run the default object's copy, which may be slower than ours."""
    if "DEFAULT" not in takeover.skipped:
        return
    for name, (file, symbol) in takeover.new.items():
        if symbol.kind != FUNCTION or symbol.binding == STRONG or takeover.suits_any_caller(name):
            continue
        is_new = name not in takeover.old and is_native(takeover, name)
        if is_new or takeover.is_edited(name):
            raise Refusal(f"{name} changes in {file.source}, and all capabilities share one copy of it")


def _calls_by_name(takeover: Takeover) -> None:
    for name in sorted(takeover.needed & takeover.wheel.shared.keys()):
        is_theirs = any(f"{len(capability)}{capability}" in name for capability in takeover.skipped)
        if is_theirs and takeover.wheel.shared[name].kind == FUNCTION:
            raise Refusal(f"the recompiled code calls {name}")


def _supplied_by(takeover: Takeover, name_in_wheel: str) -> list[str]:
    """The functions that code of any capability may take from this object. Some are its neighbours'."""
    wheel = takeover.wheel
    namesakes = [file for file in wheel.files if file.name == name_in_wheel] or [LinkedFile(name_in_wheel)]
    places = [wheel.locate(file).addresses for file in namesakes]
    capability = capability_of(name_in_wheel)
    return [
        name
        for name, symbol in wheel.shared.items()
        if symbol.kind == FUNCTION and any(place is None or symbol.address in place for place in places)
        if capability not in name and is_native(takeover, name)
    ]


def _preprocessed(command: list[str], tree: str, capability: str) -> list[str]:
    """Neither the number of a line nor the name of the capability makes it differ."""
    options = ["-E", "-P", "-w", "-U__LINE__", "-D__LINE__=0"]
    result = subprocess.run([*command, *options], cwd=tree, capture_output=True, errors="replace")
    if result.returncode:
        raise Refusal(f"{command[-1]} cannot be preprocessed for another capability")
    text = re.sub(rf"\b{capability}\b", "CPU_CAPABILITY", result.stdout)
    return [line for line in text.splitlines() if line.strip()]


def _edits(before: list[str], after: list[str]) -> Counter[object]:
    """The lines that come or go, and the pairs of other lines that become or cease to be neighbours."""
    edited = _difference(before, after)
    old = [line for line in before if line not in edited]
    new = [line for line in after if line not in edited]
    return edited + _difference(zip(old, old[1:]), zip(new, new[1:]))


def _difference(before: Iterable[object], after: Iterable[object]) -> Counter[object]:
    old = collections.Counter(before)
    new = collections.Counter(after)
    return (old - new) + (new - old)


def _own_name(readable: str) -> str:
    """Without its namespaces and its template's arguments."""
    while True:
        shorter = re.sub(r"<[^<>]*>|\[abi:\w+\]", "", readable)
        if shorter == readable:
            return str(re.findall(r"\w+", readable)[-1])
        readable = shorter
