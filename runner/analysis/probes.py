"""For each changed line, the lines with code whose running shows that the change has run."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from runner.analysis.edits import Edit, Hunk, indent_of
from runner.analysis.outline.definition import Definition

_NO_CODE = re.compile(r"\s*(//.*|/\*.*|\*(\s.*|/)?|#(\s.*)?|[\s{}()\[\];,]*)")


class Probe(NamedTuple):
    # If one of these runs, the change has run.
    lines: frozenset[int]
    # Whether the change has not run if none of them does.
    is_complete: bool = True
    # What the changed line defines or lies in, where its own running does not settle the question.
    name: str = ""
    # It has a name, which no report may quote.
    is_withheld: bool = False


def probes_of(edit: Edit, with_code: Collection[int], overridden: Collection[str] = ()) -> dict[int, Probe]:
    """By the changed line. Each hunk has at least one, and mostly it is the line itself.

    `overridden` has the members that are known to have other values elsewhere.
    """
    found = _Finder(edit, with_code, overridden).probes()
    if not edit.is_private:
        return found
    return {line: probe._replace(name="", is_withheld=bool(probe.name)) for line, probe in found.items()}


def _owners(definitions: Iterable[Definition]) -> dict[int, list[Definition]]:
    """The innermost definitions of each line. One line of C++ can have several."""
    found: dict[int, list[Definition]] = {}
    for definition in definitions:
        for line in definition.lines:
            others = found.get(line, [])
            beside = [own for own in others if line in (own.lines.start, own.lines[-1]) and not _holds(own, definition)]
            found[line] = [*beside, definition]
    return found


def _holds(outer: Definition, inner: Definition) -> bool:
    return outer.lines.start < inner.lines.start and inner.lines.stop <= outer.lines.stop


def _members(definition: Definition) -> set[str]:
    return {name.rpartition(".")[2] for name in definition.names if "." in name}


def _joined(probes: Collection[Probe]) -> Probe:
    lines = frozenset[int]().union(*(probe.lines for probe in probes))
    names = dict.fromkeys(probe.name for probe in probes if probe.name)
    return Probe(lines, bool(lines) and all(probe.is_complete for probe in probes), ", ".join(names))


class _Finder:
    def __init__(self, edit: Edit, with_code: Collection[int], overridden: Collection[str]) -> None:
        self._overridden = overridden
        self._edit, self._text = edit, edit.lines
        self._code = {line for line in with_code if 0 < line < len(self._text) and self._has_text(line)}
        self._owners = _owners(edit.definitions)

    def probes(self) -> dict[int, Probe]:
        found: dict[int, Probe] = {}
        includes = []
        old_owners = _owners(self._edit.old_definitions)
        for hunk in self._edit.hunks:
            parts = self._parts(hunk.lines, self._owners)
            if parts:
                entries = [entry for owner, lines in parts.items() for entry in self._changed(hunk, owner, lines)]
            else:
                parts = self._parts(hunk.old_lines, old_owners, is_old=True)
                probes = [self._deleted(hunk, owner, lines) for owner, lines in parts.items()]
                entries = [(hunk.lines.start, _joined(probes or [self._in_place(hunk)]))]
            for line, probe in entries:
                found[line] = _joined([found[line], probe]) if line in found else probe
            includes += [line for line, probe in entries if probe.name == "#include"]
        # A header is included for the sake of the file's other changes.
        others = _joined([probe for line, probe in found.items() if line not in includes])
        if others.lines:
            found |= dict.fromkeys(includes, Probe(others.lines))
        return found

    def _parts(
        self, lines: range, owners: dict[int, list[Definition]], is_old: bool = False
    ) -> dict[Definition | None, list[int]]:
        """A hunk can reach over several definitions. None has the lines that are in none."""
        text = self._edit.old_lines if is_old else self._text
        parts: dict[Definition | None, list[int]] = {}
        for line in lines:
            is_directive = not self._edit.is_python and text[line].lstrip().startswith("#")
            if is_directive or not _NO_CODE.fullmatch(text[line]):
                own: Sequence[Definition | None] = owners.get(line, [])
                for owner in own or [None]:
                    parts.setdefault(owner, []).append(line)
        return parts

    def _changed(self, hunk: Hunk, owner: Definition | None, lines: list[int]) -> Iterator[tuple[int, Probe]]:
        if owner is None:
            own = [line for line in lines if line in self._code]
            yield from ((line, Probe(frozenset([line]))) for line in own)
            if not own:
                yield lines[0], Probe(frozenset(), False)
        elif owner.kind != "function":
            yield lines[0], self._users(owner, set())._replace(name=owner.label)
        else:
            for line, probe in self._in_a_function(hunk, owner, lines):
                is_complete = probe.is_complete and not owner.runs_on_load
                yield line, probe if is_complete else Probe(probe.lines, False, owner.label)

    def _in_a_function(self, hunk: Hunk, function: Definition, lines: list[int]) -> Iterator[tuple[int, Probe]]:
        is_new = function.lines.start in hunk.lines and function.lines[-1] in hunk.lines
        head = [line for line in lines if line < function.body.start]
        body = [line for line in lines if line in function.body]
        own = [line for line in body if line in self._code]
        if head and not (is_new and own and not function.decorators):
            yield head[0], self._at(function, head[0])
        yield from ((line, Probe(frozenset([line]))) for line in own)
        if body and not own:
            indent = min(indent_of(self._text[line]) for line in body)
            yield body[0], self._beside(range(body[0], body[-1] + 1), indent, function.lines)

    def _deleted(self, hunk: Hunk, old: Definition | None, lines: list[int]) -> Probe:
        if old is None or (old.kind == "function" and lines[0] in old.body and old.lines.start not in lines):
            probe = self._in_place(hunk)
            return probe._replace(name=old.label) if old and not probe.is_complete else probe
        is_whole = old.lines.start in hunk.old_lines and old.lines[-1] in hunk.old_lines
        heirs = [own for own in self._owners.get(hunk.lines.start, []) if own.names == old.names]
        if old.kind == "function" and heirs and not is_whole:
            probe = self._whole(heirs[0])
            return Probe(probe.lines, False, old.label) if lines[0] in old.decorators else probe
        return self._users(old, set(), is_old=True)._replace(name=old.label)

    def _in_place(self, hunk: Hunk) -> Probe:
        return self._beside(hunk.lines, hunk.indent, range(1, len(self._text)))

    def _users(self, value: Definition, visited: set[Definition], is_old: bool = False) -> Probe:
        """The code that refers to it, also by way of other values and of macros."""
        visited.add(value)
        if self._has_a_namesake(value, is_old) or not value.names.isdisjoint(self._overridden):
            return Probe(frozenset(), False)
        # A lambda or an initial value has code of its own.
        own = frozenset() if is_old else frozenset(self._code.intersection(value.lines))
        own = frozenset(line for line in own if value in self._owners[line])
        probes = [Probe(own, value.is_private)]
        for user in self._edit.definitions:
            lines = {line for name in value.names for line in user.uses.get(name, ())}
            if lines and user.variables & {name.rpartition(".")[2] for name in value.names}:
                probes.append(Probe(frozenset(), False))  # it may mean its own variable
            elif user.kind == "function":
                probes += [self._at(user, line) for line in lines]
            elif lines and user not in visited:
                probes.append(self._users(user, visited))
        return _joined(probes)._replace(name="")

    def _has_a_namesake(self, value: Definition, is_old: bool) -> bool:
        """Whether another member in the file has its name, and may so override it."""
        members = _members(value)
        others = self._edit.old_definitions if is_old else self._edit.definitions
        apart = (own for own in others if own.lines.start not in value.lines and value.lines.start not in own.lines)
        return any(members & _members(own) for own in apart)

    def _at(self, function: Definition, line: int) -> Probe:
        """What shows that this line of a function has had its effect."""
        if line in function.decorators:
            # A decorator can do anything, without the function ever being called.
            return Probe(self._whole(function).lines, False, function.label)
        if line < function.body.start:
            return self._whole(function)
        if line in self._code:
            return Probe(frozenset([line]), not function.runs_on_load)
        return self._beside(range(line, line + 1), indent_of(self._text[line]), function.lines)

    def _whole(self, function: Definition) -> Probe:
        lines = frozenset(self._code.intersection(function.lines))
        return Probe(lines, bool(lines))

    def _beside(self, lines: range, indent: int, within: range) -> Probe:
        """Deleted lines have no code, and GCC gives that of a macro's arguments to the macro's first line."""

        def first_in(candidates: range) -> Iterator[int]:
            for line in candidates:
                text = self._text[line]
                if line in self._code and indent_of(text) <= indent:
                    yield line
                    return
                if re.match(r"\s*#\s*(if|el|endif)", text) or text.startswith("}"):
                    return
                if self._has_text(line) and not indent_of(text):
                    return

        around = range(lines.start - 1, within.start - 1, -1), range(lines.stop, within.stop)
        near = [line for candidates in around for line in first_in(candidates)]
        if not (indent and near):
            return Probe(frozenset(), False)
        return Probe(frozenset([max(near, key=lambda line: indent_of(self._text[line]))]))

    def _has_text(self, line: int) -> bool:
        return not _NO_CODE.fullmatch(self._text[line])
