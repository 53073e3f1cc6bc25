"""The file of `runner pin`, which gives every shard the same builds."""

from pathlib import Path
from typing import Any

from pydantic import SerializerFunctionWrapHandler, model_serializer

from runner.errors import InputError
from runner.model.build import Build
from runner.model.frozen import Frozen
from runner.model.withholding import exchanged_in_build
from runner.store import withheld
from runner.store.migration import upgrade_builds
from runner.store.versioned import read_versioned

_FORMAT_WITH_REFERENCES = 4


class Pins(Frozen):
    # 3 only where a build has what an earlier release would leave out without a word.
    format: int = 3
    device: str
    # What the matrices needed when the builds were pinned.
    requires: tuple[str, ...]
    builds: tuple[Build, ...]

    @model_serializer(mode="wrap")
    def _without_withheld_values(self, serialize: SerializerFunctionWrapHandler) -> Any:
        """Workflows upload pins, so however they are written, they have references in place of such values."""
        builds = tuple(exchanged_in_build(build, lambda what, value: withheld.keep(value)) for build in self.builds)
        return serialize(self if builds == self.builds else self.replace(builds=builds, format=_FORMAT_WITH_REFERENCES))


def read_pins(path: Path) -> Pins:
    if not path.exists():
        raise InputError(f"{path} does not exist.", "Write it with `runner pin`.")
    pins = read_versioned(path, Pins, upgrade_builds, _FORMAT_WITH_REFERENCES)
    return pins.replace(builds=[exchanged_in_build(build, withheld.look_up) for build in pins.builds])
