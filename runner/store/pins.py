"""The file of `runner pin`, which gives every shard the same builds."""

from pathlib import Path

from runner.builds.model import Build
from runner.errors import InputError
from runner.frozen import Frozen
from runner.store.folder import read_versioned

PINS_FORMAT = 1


class Pins(Frozen):
    format: int = PINS_FORMAT
    device: str
    # What the matrices needed when the builds were pinned.
    requires: tuple[str, ...]
    builds: tuple[Build, ...]


def read_pins(path: Path) -> Pins:
    if not path.exists():
        raise InputError(f"{path} does not exist.", "Write it with `runner pin`.")
    return read_versioned(path, Pins, PINS_FORMAT)
