"""Which libraries and which requirements each side of a run gets."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from pathlib import Path

from runner.builds.catalog import Catalog
from runner.builds.extras import Extras
from runner.builds.libraries.entry import Entry, is_project, parse_entry
from runner.builds.libraries.pin import pin_library
from runner.model.build import Library


@dataclass(frozen=True)
class Additions:
    # The `--with` entries that count, and are no libraries.
    texts: tuple[str, ...]
    libraries: tuple[Library, ...]
    # How each library was given, by its name.
    entries: dict[str, Entry]


def additions_of(sides: Sequence[Sequence[str]], catalog: Catalog) -> list[Additions]:
    """A library wins over a requirement of its name, unless it is for all sides and the requirement is not."""
    # What is for all sides comes first in each.
    shared = len(list(takewhile(lambda texts: len(set(texts)) == 1, zip(*sides, strict=False))))
    # One look at each library, so that an edit or a push cannot come between two sides.
    pinned, found = cache(pin_library), []
    for side in sides:
        entries, given_at, plain = dict[str, Entry](), dict[str, int](), []
        for position, text in enumerate(side):
            if entry := parse_entry(text):
                name = pinned(entry).name
                entries[name], given_at[name] = entry, position
                continue
            plain.append((name := Extras.parse([text]).only_name, text))
            if name in entries and given_at[name] < shared <= position:
                del entries[name]
        texts = tuple(text for name, text in plain if name not in entries)
        for text in (text for text in map(str.strip, texts) if is_project(Path(text))):
            catalog.say_once(f"{text} is taken from the package index. For the folder of that name, write ./{text}.")
        found.append(Additions(texts, tuple(pinned(entries[name]) for name in sorted(entries)), entries))
    return found


def sameness_notes(base: Additions, head: Additions) -> tuple[str, ...]:
    codes = {library.name: library.code for library in base.libraries}
    return tuple(
        f"{library.name} has identical code on both sides, although it was given differently."
        for library in head.libraries
        if codes.get(library.name) == library.code and base.entries[library.name] != head.entries[library.name]
    )
