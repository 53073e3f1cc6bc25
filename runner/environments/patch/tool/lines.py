"""Which of the library's instructions come from which lines of the changed files."""

from __future__ import annotations

import filecmp
import json
import re
import subprocess
from pathlib import Path
from typing import Iterable

from .elf import Elf
from .link import LIBRARY, binutil

LINES = "libtorch_patch.lines"
_ROW = re.compile(r"(\S+) +(\d+|-) +(0x[0-9a-f]+|0)\b")


def write_lines(sources: Iterable[str], compiler: str, output: Path) -> None:
    """From each file to its lines and their offsets in the library."""
    headers = (str(path.relative_to("changed")) for path in Path("changed").rglob("*") if _is_edited(path))
    paths = {*sources, *headers}
    # The table has no folders, so namesakes cannot be told apart.
    names = [Path(path).name for path in paths]
    found: dict[str, dict[int, int]] = {name: {} for name in names if names.count(name) == 1}
    start = min(s.address for s in Elf(output / LIBRARY).sections if s.is_code)
    command = [binutil("readelf", compiler), "--wide", "--debug-dump=decodedline", str(output / LIBRARY)]
    sequence: list[tuple[str, int, int]] = []
    for row in filter(None, map(_ROW.match, subprocess.check_output(command, errors="replace").splitlines())):
        if row[2] != "-":
            sequence.append((row[1].rpartition("/")[2], int(row[2]), int(row[3], 16)))
            continue
        if sequence and sequence[0][2] >= start:  # a copy that the linker has dropped starts at 0
            # Of several rows at one address, the last is the instruction's own.
            for offset, (name, line) in {offset: (name, line) for name, line, offset in sequence}.items():
                if name in found and offset < int(row[3], 16):
                    found[name][offset] = line
        sequence = []
    table = {path: [[*own.values()], [*own]] for path in paths if (own := found.get(Path(path).name)) is not None}
    (output / LINES).write_text(json.dumps(table))


def _is_edited(path: Path) -> bool:
    original = Path("original", *path.parts[1:])
    return path.is_file() and not (original.is_file() and filecmp.cmp(path, original, shallow=False))
