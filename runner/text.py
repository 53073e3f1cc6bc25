"""Small text helpers shared by messages and reports."""

import re
from collections.abc import Sequence

_ANSI = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@")
_URL_QUERY = re.compile(r"(https?://[^\s?]+|with url: /[^\s?]*)\?\S+")


def printable(text: str) -> str:
    """Text from a build, without anything that a terminal would act on."""
    return _CONTROL.sub("", _ANSI.sub("", text))


def one_line(text: str, most: int = 400) -> str:
    line = " ".join(printable(text).split())
    return line if len(line) <= most else line[: most - 1] + "…"


def without_credentials(text: str) -> str:
    """URLs lose their user, password and query, which may hold a signature."""
    return _URL_QUERY.sub(r"\1", _URL_CREDENTIALS.sub("", text))


def short_path(path: str) -> str:
    """Of a file in PyTorch's repository."""
    return path.removeprefix("aten/src/ATen/")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 5400:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h" if seconds < 2 * 86400 else f"{seconds / 86400:.0f} days"


def call_time(seconds: float | None) -> str:
    if seconds is None:
        return "–"
    units = (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6))
    unit, scale = next((pair for pair in units if seconds >= pair[1] * 0.9995), ("ns", 1e-9))
    value = seconds / scale
    return f"{value:.{0 if value >= 99.95 else 1 if value >= 9.995 else 2}f} {unit}"


def byte_size(size: int | None) -> str:
    if size is None:
        return "–"
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if abs(size) >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size} B"


def slug(text: str, most: int = 60) -> str:
    """A safe file name."""
    return re.sub(r"[^A-Za-z0-9_.]+", "-", text).strip("-.")[:most].rstrip("-.") or "unnamed"


def figure(value: float | None, unit: str) -> str:
    if unit == "seconds" or value is None:
        return call_time(value)
    if unit == "rate":
        return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"
    return byte_size(round(value)) if unit == "bytes" else f"{value:,g}"


def aligned(lines: Sequence[Sequence[str]], sides: str, gap: str = "  ") -> list[str]:
    """`sides` has <, > or ^ for each column. The last of them serves for all further ones."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    pads = [{"<": str.ljust, ">": str.rjust, "^": str.center}[side] for side in sides.ljust(len(widths), sides[-1])]
    return [gap.join(pad(text, width) for pad, text, width in zip(pads, line, widths, strict=False)) for line in lines]
