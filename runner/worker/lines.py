"""The file names of a matrix's pieces of code, and which of their lines a failure came through."""

from __future__ import annotations

import os
import re
import traceback
from typing import Iterable

# A case's setups end with these, and the one before them only gives the axes their values.
_SETUPS_FROM_THE_END = {1: "own setup", 2: "setup"}
_PIECE = re.compile(r"<(own setup|setup|stmt|check|output)(?: of (.*))?>", re.DOTALL)
_HELPER = re.compile(r".*/matrix\d+/(.+)")


def setup_file(variant: str, from_the_end: int) -> str:
    return f"<{_SETUPS_FROM_THE_END.get(from_the_end, 'values')} of {variant}>"


def stmt_file(variant: str) -> str:
    return f"<stmt of {variant}>"


def line_of(error: BaseException) -> str:
    """Its causes count too, where the worker has put an error of its own around the case's."""
    frames = reversed(traceback.extract_tb(error.__traceback__))
    line = own_line((frame.filename, frame.lineno or 0, frame.line or "") for frame in frames)
    return line or (line_of(error.__cause__) if error.__cause__ else "")


def own_line(frames: Iterable[tuple[str, int, str]]) -> str:
    """Ready to go after a message. Each frame is a file, a line's number and its code, the innermost first."""
    for file, number, code in frames:
        if piece := _PIECE.fullmatch(file):
            place = f"the setup of {piece[2]}" if piece[1] == "own setup" else f"the {piece[1]}"
        elif helper := _HELPER.fullmatch(os.path.normpath(file)):
            place = helper[1]
        else:
            continue
        return f" (line {number} of {place}" + (f": {code.strip()[:120]})" if code else ")")
    return ""
