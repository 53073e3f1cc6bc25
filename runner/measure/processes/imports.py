"""The modules that a parent imports for its forks. They are learnt from what earlier forks had to import."""

import re
import sys
from collections.abc import Iterable

from runner.model.matrix import SIBLING, Case
from runner.model.records import Cell

_IMPORT = r"(?:import|from)[ \t]+(\w+)"
_ALWAYS, _UNDER_A_CONDITION = re.compile(rf"(?m)^{_IMPORT}"), re.compile(rf"(?m)(?:^[ \t]|:)[ \t]*{_IMPORT}")


class SharedImports:
    def __init__(self) -> None:
        self._modules: dict[tuple[str, Cell], tuple[str, ...]] = {}
        # Those for which importing ahead has failed.
        self._closed: set[tuple[str, Cell]] = set()

    def of(self, case: Case, cell: Cell) -> tuple[str, ...]:
        return self._modules.get(key_of(case, cell), ())

    def add(self, case: Case, cell: Cell, modules: Iterable[str]) -> None:
        key = key_of(case, cell)
        if key not in self._closed:
            occasional = _occasional_packages(case, cell)
            shared = (name for name in modules if name.partition(".")[0] not in occasional)
            self._modules[key] = tuple(dict.fromkeys((*self.of(case, cell), *shared)))

    def give_up(self, case: Case, cell: Cell) -> None:
        """Each of its forks then makes its own imports."""
        self._closed.add(key_of(case, cell))
        self._modules.pop(key_of(case, cell), None)


def key_of(case: Case, cell: Cell) -> tuple[str, Cell]:
    """Equal for the cells that run the same code. All timings of a program do, but a sibling runs beside another."""
    is_shared = case.matrix.program and cell.variant != SIBLING
    return case.matrix.name, Cell(cell.build, "") if is_shared else cell


def _occasional_packages(case: Case, cell: Cell) -> set[str]:
    """A package can change torch as it is imported, so one that only some cases import must not reach the others."""
    if case.matrix.program:
        return set()
    variant = case.variant(cell.variant)
    files = (content.decode(errors="replace") for name, content in case.matrix.files.items() if name.endswith(".py"))
    code = "\n".join((case.matrix.setup, variant.setup, variant.stmt))
    occasional = set(_UNDER_A_CONDITION.findall("\n".join((code, *files))))
    return occasional - {*_ALWAYS.findall(code), "torch", *sys.stdlib_module_names}
