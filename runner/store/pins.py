"""The file of `runner pin`, which gives every shard the same builds."""

from pathlib import Path

from runner.errors import InputError
from runner.model.build import Build
from runner.model.frozen import Frozen
from runner.store.migration import upgrade_builds
from runner.store.versioned import read_versioned


class Pins(Frozen):
    # 3 only where a build has what an earlier release would leave out without a word.
    format: int = 3
    device: str
    # What the matrices needed when the builds were pinned.
    requires: tuple[str, ...]
    builds: tuple[Build, ...]


def read_pins(path: Path) -> Pins:
    if not path.exists():
        raise InputError(f"{path} does not exist.", "Write it with `runner pin`.")
    return read_versioned(path, Pins, upgrade_builds)
