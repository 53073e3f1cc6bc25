"""The part of the markdown that says what was timed, and how to run it again."""

import re
import shlex
from collections.abc import Callable, Iterable
from pathlib import PurePosixPath

from runner.analysis.comparison import BuildSummary, Comparison, TimedCode
from runner.errors import listing
from runner.report import subject
from runner.report.escape import code, code_block, fenced, without_paths
from runner.report.markup import folded
from runner.text import byte_size, count

_UNFOLDED_LINES = 12
_MASK = re.compile(r"(?<![*/])\*{3}(?![*/])")
# What goes around a piece of code.
_FRAME_CHARACTERS = 30
_MOST_NAMES = 12


class CodeSection:
    """A piece of code is shown whole or not at all, since half of it would run as something else."""

    def __init__(self, comparison: Comparison, shown: Callable[[str], str], most_characters: int) -> None:
        self._comparison, self._shown, self._room = comparison, shown, most_characters
        self._too_long: list[str] = []
        self._has_paths = False
        # From the name of each diff that does not fit to a spec that the reader has.
        self._other_specs: dict[str, str] = {}
        # In the order of their claim to the room.
        self._room -= len(comparison.command)
        timed = self._statements()
        diffs = [part for build in comparison.builds for part in self._diff(build)]
        details = self._details(timed)
        parts = [*timed, *diffs]
        if details:
            parts.append(folded("The setup, and how to repeat the run", *details))
        self.parts = ["### What was timed", *parts] if parts else []

    def with_available_specs(self, command: str) -> str:
        return subject.for_readers(command, self._comparison, self._other_specs)

    def _fits(self, name: str, text: str) -> bool:
        if len(text) > self._room:
            return False
        self._room -= len(text) + len(name) + _FRAME_CHARACTERS
        return True

    def _block(self, name: str, text: str, language: str = "python") -> list[str]:
        if not self._fits(name, text):
            self._too_long.append(name)
            return []
        self._has_paths |= without_paths(text) != text
        return [code_block(text, language)]

    def _title(self, own: TimedCode) -> str:
        return f" of {self._shown(own.matrix)}" if len(self._comparison.code) > 1 else ""

    def _statements(self) -> list[str]:
        blocks = []
        for own in self._comparison.code:
            if text := own.statements_text(self._title(own)):
                blocks += self._block(f"the statements{self._title(own)}", text)
        is_long = sum(block.count("\n") - 1 for block in blocks) > _UNFOLDED_LINES
        return [folded("The statements", *blocks)] if is_long else blocks

    def _diff(self, build: BuildSummary) -> list[str]:
        if not (diff := build.diff):
            return []
        remarks = subject.about_the_diff(diff, code)
        if not diff.text:
            return remarks
        if self._fits(diff.name, diff.text):
            advice = f"This is the change of {code(build.name)}. To repeat the run, save it as {code(diff.name)}."
            title = f"The diff, in {count(len(diff.files), 'file')}"
            return [folded(title, " ".join([advice, *remarks]), fenced(diff.text, "diff"))]
        size = byte_size(len(diff.text.encode()))
        text = f"The diff of {code(build.name)} is too large to show ({size}). It changes {_names(diff.files)}."
        if build.public_spec:
            words = [build.public_spec, *(word for path in build.left_out_on_request for word in ("--leave-out", path))]
            self._other_specs[diff.name] = shlex.join(words)
            return [f"{text} The command has {code(build.public_spec)} in its place."]
        return [f"{text} To repeat the run, ask its author for {code(diff.name)}, which is in the run's `report.html`."]

    def _details(self, timed: list[str]) -> list[str]:
        comparison = self._comparison
        setups, files = [], []
        for own in comparison.code:
            blocks = self._files(own)
            files += [part for name, block in blocks.items() for part in (f"Save this as {code(name)}:", block)]
            # A matrix has its setup in it.
            if next(iter(own.files), None) not in blocks and (text := own.setups_text(self._title(own))):
                setups += self._block(f"the setup{self._title(own)}", text)
        details = ["Before the statement, untimed:", *setups] if setups else []
        details += files
        self._room += len(comparison.command)
        if comparison.command:
            command = self._block("the command", self.with_available_specs(comparison.command), "sh")
            details += ["To repeat the run:", *command] if command else []
        return details + self._remarks([*timed, *details])

    def _files(self, own: TimedCode) -> dict[str, str]:
        blocks = {}
        for name, text in own.files.items():
            language = "python" if PurePosixPath(name).suffix == ".py" else "yaml"
            if text is not None and (block := self._block(name, text, language)):
                blocks[name] = block[0]
        return blocks

    def _remarks(self, parts: list[str]) -> list[str]:
        remarks = subject.about_other_files(self._comparison, code)
        if self._too_long:
            remarks.append(f"Not shown, being too long: {_names(self._too_long)}.")
        if self._has_paths:
            remarks.append("Paths and URLs are cut short here.")
        if any(map(_MASK.search, parts)):
            remarks.append("`***` stands for a value that may be private.")
        return remarks


def _names(names: Iterable[str]) -> str:
    return listing((code(name, 120) for name in names), _MOST_NAMES)
