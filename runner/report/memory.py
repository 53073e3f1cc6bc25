"""A row's change in memory, in words."""

from runner.analysis.comparison import Row
from runner.model.records import MemoryFigure
from runner.text import byte_size

MORE_MEMORY = "more memory"
LESS_MEMORY = "less memory"


def memory_text(row: Row) -> str:
    """Names each figure that has changed, in either direction."""
    assert row.check
    peak, growth = row.check.peak, row.check.growth
    parts = []
    if peak and peak.verdict != "same":
        verb = "grew" if peak.verdict == "more" else "fell"
        parts.append(f"the peak {verb} from {_size(peak.base)} to {_size(peak.head)}")
    if growth and growth.verdict != "same":
        parts.append(_growth_text(growth))
    return "; ".join(parts)


def _growth_text(growth: MemoryFigure) -> str:
    before = f" in place of {_size(growth.base)}" if growth.base > 0 else ""
    kept = _size(growth.head) if growth.head > 0 else "nothing"
    return f"each call keeps {kept}{before}"


def _size(size: int) -> str:
    return byte_size(size).replace(".0 ", " ")
