"""What is timed, as plain data that no longer depends on where it came from."""

import base64
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any

from pydantic import Field

from runner.model.frozen import Frozen
from runner.model.program import Program, Timing

MAX_CASES = 100_000
# The name of the one variant of a matrix that has a plain statement.
SOLE_VARIANT = "torch"
# In `requires`, this stands for a C++ compiler and the Python headers, not for a package.
COMPILER = "compiler"
# The keys that say how much work one call does.
AMOUNTS = ("bytes", "flops")
# Among a matrix's operators, this stands for those that run the head's change.
OF_THE_CHANGE = "*"
# Each choice of an axis sets one name, or several together.
Axes = dict[str, list[dict[str, Any]]]


class Variant(Frozen):
    name: str = SOLE_VARIANT
    setup: str = ""
    stmt: str
    check: str = ""
    output: str = ""
    reference: bool = False
    optional: bool = False
    compiled: bool = False
    once: bool = False
    requires: tuple[str, ...] = ()


class VariantPair(Frozen):
    """A ratio within one build."""

    base: str
    head: str
    check_outputs: bool = False


class ListedCase(Frozen):
    # From the matrix's name, the values and the threads alone, so it is the same in every run that has this case.
    id: str
    values: dict[str, Any]
    threads: int
    label: str
    variants: tuple[str, ...]
    # Code that turns values into what plain data cannot hold, such as tuples.
    prelude: str = ""
    timing: Timing | None = None
    # By variant, and then by the key of `AMOUNTS`.
    amounts: dict[str, dict[str, float]] = {}


class Matrix(Frozen):
    """Cases that share a setup, files and an environment, and so can share a process."""

    name: str
    # The words of a command line that give this matrix again, without local paths.
    arguments: tuple[str, ...]
    # Where it came from: as the user named it, that file's name, and its text. Nothing is parsed from these.
    typed: Annotated[str, Field(alias="given")] = ""
    file: str
    text: str = ""
    files_base64: dict[str, str] = {}
    # In a public view: the size of each file or folder of data or code that is only named, and one fingerprint of all.
    withheld_files: dict[str, int] = {}
    files_fingerprint: str = ""
    env: dict[str, str] = {}
    setup: str = ""
    variants: tuple[Variant, ...]
    pairs: tuple[VariantPair, ...] = ()
    # From a dtype's name, or "*" for all, to `rtol` and `atol`.
    tolerance: dict[str, dict[str, float]] = {}
    threads: tuple[int, ...] = (1,)
    axes: Axes = {}
    # The names whose values are Python expressions.
    objects: tuple[str, ...] = ()
    # What gives the statements, if they are not in `variants`. Its cases need not all have the same axes.
    program: Program | None = None
    # Those of `--op`, until they have got their cases.
    operators: tuple[str, ...] = ()
    # Which operators were chosen for the head's change and why, in sentences.
    choice: tuple[str, ...] = ()
    cases: tuple[ListedCase, ...] = ()

    @property
    def keeps_its_order(self) -> bool:
        """A script has to start again for a timing that it has passed."""
        return self.program is not None and self.program.kind == "script"

    @cached_property
    def files(self) -> dict[str, bytes]:
        return {name: base64.b64decode(content) for name, content in self.files_base64.items()}


@dataclass(frozen=True, slots=True)
class Case:
    """A listed case, joined with its matrix and its variants."""

    id: str
    # Among all the cases of the run, before any sharding.
    position: int
    matrix: Matrix
    values: dict[str, Any]
    threads: int
    label: str
    variants: tuple[Variant, ...]
    prelude: str = ""
    timing: Timing | None = None
    amounts: dict[str, dict[str, float]] = field(default_factory=dict)

    @property
    def pairs(self) -> list[VariantPair]:
        names = {variant.name for variant in self.variants}
        return [pair for pair in self.matrix.pairs if pair.base in names and pair.head in names]

    def variant(self, name: str) -> Variant:
        return next(variant for variant in self.variants if variant.name == name)


def cases_of(matrices: Iterable[Matrix]) -> list[Case]:
    listed = ((m, c, tuple(v for v in m.variants if v.name in c.variants)) for m in matrices for c in m.cases)
    return [
        Case(c.id, position, m, c.values, c.threads, c.label, variants, c.prelude, c.timing, c.amounts)
        for position, (m, c, variants) in enumerate(listed)
    ]


def values_by_name(axes: Axes) -> dict[str, list[Any]]:
    return {name: [choice[name] for choice in choices] for choices in axes.values() for name in choices[0]}
