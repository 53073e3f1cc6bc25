"""The part of the markdown that says what was timed, and how to run it again."""

import re
from collections.abc import Callable
from pathlib import PurePosixPath

from runner.analysis.comparison import Comparison, TimedCode
from runner.errors import listing
from runner.report.escape import code, code_block, without_paths
from runner.report.markup import folded

_UNFOLDED_LINES = 12
_MASK = re.compile(r"""["'=]\*{3}(?!\*)""")
_LANGUAGES = {".py": "python", ".yaml": "yaml", ".yml": "yaml", ".json": "json"}


def code_parts(comparison: Comparison, shown: Callable[[str], str], most_characters: int) -> list[str]:
    """A piece of code is shown whole or not at all, since half of it would run as something else."""
    room, left_out, has_paths = most_characters, [], False

    def block(name: str, text: str | None, language: str = "python") -> list[str]:
        nonlocal room, has_paths
        if text is None or len(text) > room:
            left_out.append(name)
            return []
        room, has_paths = room - len(text) - len(name) - 30, has_paths or without_paths(text) != text
        return [code_block(text, language)]

    def title(own: TimedCode) -> str:
        return f" of {shown(own.matrix)}" if len(comparison.code) > 1 else ""

    statements = [(f"the statements{title(own)}", own.statements_text(title(own))) for own in comparison.code]
    command = block("the command", comparison.command, "sh") if comparison.command else []
    timed = [part for name, text in statements if text for part in block(name, text)]
    if sum(part.count("\n") - 1 for part in timed) > _UNFOLDED_LINES:
        timed = [folded("The statements", *timed)]
    files = []
    for name, text in (file for own in comparison.code for file in own.files.items()):
        if content := block(name, text, _LANGUAGES.get(PurePosixPath(name).suffix, "")):
            files += [f"Save this as {code(name)}:", *content]
    setups = []
    for own in (own for own in comparison.code if not own.files or next(iter(own.files)) in left_out):
        if (text := own.setups_text(title(own))) and (content := block(f"the setup{title(own)}", text)):
            setups += content
    remarks = [f"Not shown, being data or too long: {code(listing(left_out, 12), 600)}."] * bool(left_out)
    remarks += ["Paths and URLs are cut short here. The run's `run.json` has them whole."] * has_paths
    is_masked = any(map(_MASK.search, (*timed, *setups, *files, *command)))
    remarks += ["`***` stands for what looked like a token or a password."] * is_masked
    details = [*["Before the statement, untimed:"] * bool(setups), *setups, *files]
    details += [*["To repeat the run:"] * bool(command), *command, *remarks]
    if not (timed or details):
        return []
    return ["### What was timed", *timed, *[folded("The setup, and how to repeat the run", *details)] * bool(details)]
