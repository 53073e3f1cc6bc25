"""Files that come out of a build into a run folder."""

import contextlib
from pathlib import Path

from runner.model.echoes import Echoes


def mask_text_file(path: Path, echoes: Echoes) -> None:
    """Any other file would be damaged by a change of its length."""
    with contextlib.suppress(UnicodeDecodeError):
        if echoes and "\0" not in (text := path.read_bytes().decode()):
            path.write_bytes(echoes.masked(text).encode())
