"""Profiles next to each other, the largest difference first."""

from pathlib import Path
from typing import Any, NamedTuple

from runner.text import aligned, byte_size, call_time, one_line


class Cost(NamedTuple):
    """For one call of the statement."""

    calls: float
    seconds: float
    memory: float | None


class SubjectProfile(NamedTuple):
    name: str
    costs: dict[str, Cost]
    file: Path
    # Of one call, timed in turns with the other sides.
    unprofiled_seconds: float

    @property
    def seconds(self) -> float:
        return sum(cost.seconds for cost in self.costs.values())


_NOTHING = Cost(0, 0, None)
_LONGEST_NAME = 70
# How far a profile may be from the unprofiled times: in its ratio of two sides, and in its total.
_FACTOR_OF_RATIOS, _FACTOR_OF_TOTALS = 1.25, 1.5


def ordered_names(sides: list[SubjectProfile]) -> list[str]:
    def weight(name: str) -> float:
        seconds = [side.costs.get(name, _NOTHING).seconds for side in sides]
        return max(abs(other - seconds[0]) for other in seconds[1:]) if len(sides) > 1 else seconds[0]

    return sorted(dict.fromkeys(name for side in sides for name in side.costs), key=weight, reverse=True)


def render(title: str, sides: list[SubjectProfile], most_lines: int) -> str:
    has_memory = any(cost.memory is not None for side in sides for cost in side.costs.values())
    measures = ["calls", "own time", *(["memory"] if has_memory else [])]
    names = ordered_names(sides)
    # What only one side runs is often the whole story, so it is kept even where it is small.
    one_sided = [name for name in names[most_lines:] if _runners(name, sides)][: most_lines // 2]
    lines = [
        ["", *(text for s in sides for text in ("", one_line(s.name, 24), *[""] * has_memory)), *[""] * len(sides)],
        ["per call", *measures * len(sides), *["difference"] * (len(sides) - 1), ""],
    ]
    for name in (*names[:most_lines], *one_sided):
        costs = [side.costs.get(name) for side in sides]
        lines.append([_tail(name), *_figures(costs, has_memory), _runners(name, sides)])
    for label, times in (("total", [s.seconds for s in sides]), ("unprofiled", [s.unprofiled_seconds for s in sides])):
        lines.append([label, *_figures([Cost(0, seconds, None) for seconds in times], has_memory), ""])
    table = [line.rstrip() for line in aligned(lines, "<" + ">" * (len(lines[0]) - 2) + "<")]
    left_out = len(names) - len(names[:most_lines]) - len(one_sided)
    more = [f"… and {left_out} more; --top shows them"] if left_out else []
    return "\n".join([one_line(title), *table, *more, *(f"Warning: {text}" for text in warnings(sides))])


def warnings(sides: list[SubjectProfile]) -> list[str]:
    found, first = [], sides[0]
    for side in (side for side in sides[1:] if side.seconds > 0 and first.seconds > 0):
        shown, true = side.seconds / first.seconds, side.unprofiled_seconds / first.unprofiled_seconds
        if max(shown / true, true / shown) > _FACTOR_OF_RATIOS:
            claim = f"{one_line(side.name, 40)} takes {shown:.2f} times as long as {one_line(first.name, 40)}"
            found.append(f"in the profile {claim}, but unprofiled {true:.2f} times. Trust its calls, not its times.")
    for side in sides:
        if (factor := side.seconds / side.unprofiled_seconds) > _FACTOR_OF_TOTALS:
            found.append(f"the profiler's own cost makes {one_line(side.name, 40)} take {factor:.1f} times as long.")
    return found


def as_data(title: str, sides: list[SubjectProfile]) -> dict[str, Any]:
    return {
        "title": title,
        "sides": [{"name": s.name, "file": s.file.name, "unprofiled_seconds": s.unprofiled_seconds} for s in sides],
        "warnings": warnings(sides),
        "entries": [
            {"name": name, "sides": [cost._asdict() if (cost := side.costs.get(name)) else None for side in sides]}
            for name in ordered_names(sides)
        ],
    }


def _runners(name: str, sides: list[SubjectProfile]) -> str:
    present = [side.name for side in sides if name in side.costs]
    return "" if len(present) == len(sides) else f"◀ only {one_line(', '.join(present), 40)}"


def _figures(costs: list[Cost | None], has_memory: bool) -> list[str]:
    figures = []
    for cost in costs:
        calls = f"{cost.calls:.4g}" if cost and cost.calls else ""
        memory = byte_size(round(cost.memory)) if cost and cost.memory else ""
        figures += [calls, call_time(max(cost.seconds, 0)) if cost else "–", *([memory] if has_memory else [])]
    first, *others = ((cost or _NOTHING).seconds for cost in costs)
    return [*figures, *(("+" if other >= first else "−") + call_time(abs(other - first)) for other in others)]


def _tail(name: str) -> str:
    name = one_line(name)
    return name if len(name) <= _LONGEST_NAME else "…" + name[1 - _LONGEST_NAME :]
