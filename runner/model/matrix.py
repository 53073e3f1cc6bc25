"""What is timed, as plain data that no longer depends on where it came from."""

import base64
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any

from pydantic import Field

from runner.model.frozen import Frozen
from runner.model.program import Program, Timing
from runner.model.values import show

MAX_CASES = 100_000
# The name of the one variant of a matrix that has a plain statement.
SOLE_VARIANT = "torch"
# Of a script's cases: the variant of one that runs no changed code, and that of the cells that run a case's sibling.
REFERENCE_VARIANT, SIBLING = "reference", "sibling"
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
    # Equal for those of a script that are compared with each other. 0 is none.
    family: int = 0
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
    # The first of its family. It is timed again beside this case, since only times that take turns can be compared.
    sibling: "Case | None" = None

    @property
    def cell_variants(self) -> list[str]:
        return [variant.name for variant in self.variants] + [SIBLING] * bool(self.sibling)

    @property
    def pairs(self) -> list[VariantPair]:
        if self.sibling:
            own = self.variants[0]
            is_the_scale = own.reference and not self.sibling.variants[0].reference
            return [
                VariantPair(base=own.name, head=SIBLING) if is_the_scale else VariantPair(base=SIBLING, head=own.name)
            ]
        names = {variant.name for variant in self.variants}
        return [pair for pair in self.matrix.pairs if pair.base in names and pair.head in names]

    def behind(self, variant: str) -> "Case":
        """The case whose code the cells of that variant run."""
        return self.sibling if self.sibling and variant == SIBLING else self

    def variant(self, name: str) -> Variant:
        if self.sibling and name == SIBLING:
            return self.sibling.variants[0]
        return next(variant for variant in self.variants if variant.name == name)

    def name_in_a_pair(self, variant: str) -> str:
        """Siblings go by what sets them apart."""
        if not self.sibling:
            return variant
        differing = [name for name, value in self.values.items() if self.sibling.values.get(name) != value]
        if not differing:
            return self.behind(variant).label
        axis = "description" if "description" in differing else differing[0]
        value = self.behind(variant).values[axis]
        return value if isinstance(value, str) and value else f"{axis}={show(value)}"


def cases_of(matrices: Iterable[Matrix]) -> list[Case]:
    cases: list[Case] = []
    for matrix in matrices:
        families: dict[int, list[Case]] = {}
        for own in matrix.cases:
            variants = tuple(variant for variant in matrix.variants if variant.name in own.variants)
            fields = own.values, own.threads, own.label, variants, own.prelude, own.timing, own.amounts
            cases.append(Case(own.id, len(cases), matrix, *fields))
            if own.family:
                families.setdefault(own.family, []).append(cases[-1])
        for family in families.values():
            first, *others = sorted(family, key=lambda case: case.variants[0].reference)
            for case in others:
                cases[case.position] = replace(case, sibling=first)
    return cases


def values_by_name(axes: Axes) -> dict[str, list[Any]]:
    return {name: [choice[name] for choice in choices] for choices in axes.values() for name in choices[0]}
