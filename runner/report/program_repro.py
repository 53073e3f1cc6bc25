"""The part of a repro script that runs a program up to one of its timings. It carries the runner's code for that."""

import base64
import json
import pprint
import textwrap
import zlib

from runner.model.harmless import shown_arguments, split_arguments
from runner.model.matrix import Case
from runner.model.program import Program
from runner.worker.packing import WORKER_PACKAGE, worker_files

_REPLAY = '''
# What follows is the part of torch-ab-runner that stops a program at a timing, packed.
_PACKED = """
{packed}
"""

import base64, json, zlib

_tools = pathlib.Path(tempfile.mkdtemp())
for _name, _text in json.loads(zlib.decompress(base64.b64decode(_PACKED))).items():
    (_tools / _name).parent.mkdir(parents=True, exist_ok=True)
    (_tools / _name).write_text(_text, encoding="utf-8")
sys.path.append(str(_tools))

from {package}.programs.replay import replay

replay(PROGRAM, TIMING, str(_tools / "run"), once={once})
'''
_WITHHELD = """
# From the position of each argument whose value the run has not stored to the argument's start.
_WITHHELD = {starts!r}
if len(sys.argv) - 1 != len(_WITHHELD):
    sys.exit({message!r})
for (_position, _start), _value in zip(_WITHHELD.items(), sys.argv[1:]):
    PROGRAM["arguments"][_position] = _start + _value
"""
_NOT_NEEDED = ("supervisor", "server", "channel", "session", "facts", "profiles", "metrics", "calibration", "tracers")


def replay_code(case: Case, once: bool) -> str:
    program, timing = case.matrix.program, case.timing
    assert program and timing
    fields = program.model_dump(mode="json", exclude={"notes"})
    fields["arguments"] = shown_arguments(program)
    if program.kind == "operators":
        fields["entries"] = [timing.line]
    files = {
        name: text.decode()
        for name, text in sorted(worker_files().items())
        if not any(f"/{part}" in name for part in _NOT_NEEDED)
    }
    packed = textwrap.fill(base64.b64encode(zlib.compress(json.dumps(files).encode(), 9)).decode(), 120)
    wanted = timing.model_dump(include={"key", "line", "stmt", "passes", "is_whole"})
    return (
        f"TIMING = {pprint.pformat(wanted, width=110)}\nPROGRAM = {pprint.pformat(fields, width=110, compact=True)}\n"
        + _withheld_arguments(program)
        + _REPLAY.format(packed=packed, package=WORKER_PACKAGE, once=once)
    )


def _withheld_arguments(program: Program) -> str:
    """With `***` in their place it would time something else."""
    starts = {position: start for position, (start, value) in enumerate(split_arguments(program)) if value}
    if not starts:
        return ""
    words = " ".join(shown_arguments(program))
    message = f"The script ran with: {words}\nGive the value of each *** after this file's name, in that order."
    return _WITHHELD.format(starts=starts, message=message)


def needed_files(case: Case) -> dict[str, bytes]:
    """Of a folder of operators, the others are left out."""
    program, own = case.matrix.program, case.timing and case.timing.line
    others = set(program.entries) - {own} if program and program.kind == "operators" else set()
    return {name: content for name, content in case.matrix.files.items() if name not in others}
