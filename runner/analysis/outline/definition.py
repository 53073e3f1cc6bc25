"""The parts of a source file, in any language."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

Kind = Literal["function", "value"]


@dataclass(frozen=True, eq=False)
class Definition:
    """A function, or a statement that lies in no function."""

    kind: Kind
    lines: range
    # What a report calls it.
    label: str
    # The words by which code refers to it. A member's is `Class.name`, and a use has that only if its class is certain.
    names: frozenset[str] = frozenset()
    # From each word that it refers to, to the lines where it does.
    uses: Mapping[str, set[int]] = field(default_factory=dict)
    # A function's lines after its signature.
    body: range = range(0)
    # A function's lines before its signature.
    decorators: range = range(0)
    # A function's own, where those of its `uses` may mean them.
    variables: frozenset[str] = frozenset()
    # Whether only this file can refer to it.
    is_private: bool = False
    # Whether it is evaluated as the file is loaded, which is before anything is traced.
    runs_on_load: bool = False
