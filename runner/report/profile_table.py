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


_NOTHING = Cost(0, 0, None)
_LONGEST_NAME = 70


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
    totals: list[Cost | None] = [Cost(0, sum(cost.seconds for cost in side.costs.values()), None) for side in sides]
    lines.append(["total", *_figures(totals, has_memory), ""])
    table = [line.rstrip() for line in aligned(lines, "<" + ">" * (len(lines[0]) - 2) + "<")]
    left_out = len(names) - len(names[:most_lines]) - len(one_sided)
    more = [f"… and {left_out} more; --top shows them"] if left_out else []
    return "\n".join([one_line(title), *table, *more])


def as_data(title: str, sides: list[SubjectProfile]) -> dict[str, Any]:
    return {
        "title": title,
        "sides": [{"name": side.name, "file": side.file.name} for side in sides],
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
