"""A checked matrix, and the cases that it expands to."""

from dataclasses import dataclass, field
from typing import Any

from runner.matrix.condition import Condition
from runner.matrix.labels import LabelTemplate

MAX_CASES = 100_000
DEVICES = ("cpu", "cuda")
# The name of the one variant of a matrix that has a plain `stmt`.
SOLE_VARIANT = "torch"
# In `requires`, this stands for a C++ compiler and the Python headers, not for a package.
COMPILER = "compiler"


@dataclass(frozen=True)
class MatrixSource:
    """Everything that a matrix is made of, as a run stores it."""

    file: str
    text: str
    files: dict[str, bytes] = field(default_factory=dict)


@dataclass(frozen=True)
class Variant:
    name: str
    setup: str
    stmt: str
    check: str
    output: str
    when: Condition | None
    reference: bool
    optional: bool
    compiled: bool
    requires: tuple[str, ...]


@dataclass(frozen=True)
class VariantPair:
    """A ratio within one build."""

    base: str
    head: str
    check_outputs: bool = False


@dataclass(frozen=True)
class Matrix:
    source: MatrixSource
    name: str
    threads: tuple[int, ...]
    # Each choice of an axis sets one name, or several together.
    axes: dict[str, list[dict[str, Any]]]
    exclude: tuple[dict[str, Any], ...]
    label: LabelTemplate | None
    env: dict[str, str]
    setup: str
    variants: tuple[Variant, ...]
    pairs: tuple[VariantPair, ...]
    # From a dtype's name, or "*" for all, to `rtol` and `atol`.
    tolerance: dict[str, dict[str, float]]


@dataclass(frozen=True, slots=True)
class Case:
    # The position among all the cases of a run, before any sharding. The journal refers to it.
    index: int
    matrix: Matrix
    values: dict[str, Any]
    threads: int
    label: str
    variants: tuple[Variant, ...]

    @property
    def pairs(self) -> list[VariantPair]:
        names = {variant.name for variant in self.variants}
        return [pair for pair in self.matrix.pairs if pair.base in names and pair.head in names]


def values_by_name(axes: dict[str, list[dict[str, Any]]]) -> dict[str, list[Any]]:
    return {name: [choice[name] for choice in choices] for choices in axes.values() for name in choices[0]}
