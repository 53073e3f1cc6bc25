"""Whether the cases ran the changed code."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from runner.errors import listing
from runner.model.records import TracedFile, TraceRecord
from runner.text import count, short_path

State = Literal["ran", "setup", "not run", "unknown"]


@dataclass(frozen=True)
class NamedLine:
    line: int
    # What it defines or lies in. It may be empty.
    name: str


@dataclass(frozen=True)
class ChangedFile:
    """An entry of `changed_files` in `report.json`."""

    head: str
    path: str
    state: State
    # The changed lines that have code, and those of them that no case ran. None if not every case was followed.
    lines: tuple[int, ...]
    lines_not_run: tuple[int, ...] | None
    # Why the state is unknown.
    reason: str | None
    # The changed lines that were not seen to run, and may have had their effect all the same.
    lines_unknown: tuple[NamedLine, ...] = ()
    # The changed values, macros and decorators that the cases have used.
    definitions_used: tuple[NamedLine, ...] = ()


def changed_files(records: Sequence[TraceRecord], names: Sequence[str]) -> list[ChangedFile]:
    """Each shard has a record of its own."""
    traced: dict[tuple[int, str], list[TracedFile]] = {}
    for record in records:
        for file in record.files:
            traced.setdefault((record.build, file.path), []).append(file)
    found = []
    for (build, path), parts in traced.items():
        left = sum(record.cases_left for record in records if record.build == build)
        found.append(_merged(names[build], path, parts, left))
    return found


def _merged(head: str, path: str, parts: Sequence[TracedFile], cases_left: int) -> ChangedFile:
    ran = {line for part in parts for line in part.ran}
    in_setup = {line for part in parts for line in part.ran_in_setup}
    uncertain = {line for part in parts for line in part.uncertain} - ran
    names = dict(entry for part in parts for entry in part.names)
    lines = max((part.lines for part in parts), key=len)
    unknown = tuple(NamedLine(line, names.get(line, "")) for line in sorted(uncertain))
    used = tuple(NamedLine(line, names[line]) for line in sorted(ran) if line in names)
    if ran:
        reason = ""
    elif lines and cases_left:
        reason = f"{count(cases_left, 'case')} could not be followed"
    elif unknown:
        reason = f"{_named(unknown)} can take effect where that is not seen"
    else:
        reason = "" if lines else parts[0].obstacle
    state: State = "ran" if ran else "unknown" if reason else "setup" if in_setup else "not run"
    not_run = tuple(line for line in lines if line not in ran | in_setup | uncertain)
    is_certain = bool(lines) and not cases_left
    return ChangedFile(head, path, state, lines, not_run if is_certain else None, reason or None, unknown, used)


def doubted(files: Iterable[ChangedFile], differing_heads: Collection[str]) -> list[ChangedFile]:
    """Where no changed line was seen to run, other outputs or times outweigh that."""
    files, reason = list(files), "none of its lines was seen to run, but the outputs or the times differ"
    heads = {head for head in differing_heads if is_missed(files, head)}
    unknown = {"state": "unknown", "lines_not_run": None, "reason": reason}
    return [replace(file, **unknown) if file.head in heads else file for file in files]  # type: ignore[arg-type]


def is_missed(files: Iterable[ChangedFile], head: str) -> bool:
    """Whether it is certain that no case ran any of this head's change."""
    return {file.state for file in files if file.head == head} == {"not run"}


def sentences(files: Sequence[ChangedFile], has_several_heads: bool) -> Iterator[str]:
    for head, group in itertools.groupby(files, lambda file: file.head):
        own = list(group)
        words = [*_of_those_that_ran([file for file in own if file.state == "ran"]), *_of_the_others(own)]
        yield f"{head}: " * has_several_heads + " ".join(words)


def _of_those_that_ran(files: Sequence[ChangedFile]) -> Iterator[str]:
    if files:
        yield f"The cases ran the changed code of {_names(files)}."
    if used := [file for file in files if file.definitions_used]:
        places = (f"{_named(file.definitions_used)} of {_names([file])}" for file in used)
        yield f"That includes {_first_few(places)}."
    if gaps := [f"{_spans(file)} of {_names([file])}" for file in files if file.lines_not_run]:
        yield f"None ran {_first_few(gaps)}."
    if unknown := [file for file in files if file.lines_unknown]:
        places = (f"{_named(file.lines_unknown)} of {_names([file])}" for file in unknown)
        yield f"It is not known whether they used {_first_few(places)}."


def _of_the_others(files: Sequence[ChangedFile]) -> Iterator[str]:
    if missed := [file for file in files if file.state == "not run"]:
        yield f"No case ran the changed code of {_names(missed)}, so this run says nothing about it."
    if in_setup := [file for file in files if file.state == "setup"]:
        yield f"The changed code of {_names(in_setup)} ran only before the timed statements."
    for reason in dict.fromkeys(filter(None, (file.reason for file in files))):
        unknown = _names([file for file in files if file.reason == reason])
        yield f"It is not known whether the cases ran the changed code of {unknown}: {reason}."


def _first_few(places: Iterable[str]) -> str:
    texts = list(places)
    shown = "; ".join(texts[:6])
    return f"{shown}, among others" if len(texts) > 6 else shown


def _named(lines: Iterable[NamedLine]) -> str:
    """Each name once, at its first line."""
    texts: dict[str | int, str] = {}
    for own in lines:
        texts.setdefault(own.name or own.line, f"{own.name} (line {own.line})" if own.name else f"line {own.line}")
    return listing(texts.values(), 6)


def _names(files: Sequence[ChangedFile]) -> str:
    return listing((short_path(file.path) for file in files), 12)


def _spans(file: ChangedFile) -> str:
    missed = set(file.lines_not_run or ())
    spans: list[list[int]] = []
    for before, line in zip((0, *file.lines), file.lines, strict=False):
        if line in missed and before in missed and line - before < 10:
            spans[-1][1:] = [line]
        elif line in missed:
            spans.append([line])
    return f"line{'s' * (len(missed) > 1)} {listing(('–'.join(map(str, span)) for span in spans), 6)}"
