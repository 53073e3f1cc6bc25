"""The objects that a patch is linked from. Each is cached under a name that all its inputs give."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from runner.builds.patch.tree import SourceTree
from runner.environments.patch.flags import capabilities_of
from runner.model.frozen import content_key
from runner.scratch import cache_dir


@dataclass(frozen=True)
class PlannedObject:
    source: str
    capability: str
    flags: list[str]
    # The source and every header that it may include.
    inputs: set[str]
    key: str

    @property
    def cached(self) -> Path:
        return cache_dir("patches") / f"{self.key}.o"

    def in_job(self, tree: str) -> dict[str, Any]:
        name = PurePosixPath(self.source).name
        return {
            "file": self.cached.name,
            "source": self.source,
            "tree": tree,
            "flags": self.flags,
            "name_in_wheel": f"{name}.{self.capability}.cpp" if self.capability else name,
            # The slowest start first. Most AVX512 kernels are left empty.
            "effort": {"AVX2": 2, "AVX512": 0}.get(self.capability, 1),
        }


def plan_objects(
    files: tuple[str, ...], tree: SourceTree, flags: dict[str, list[str]], tools: str
) -> list[PlannedObject]:
    """In link order. `tools` names the wheel and the compiler."""
    inputs = {file: tree.included_by(file) for file in files if file in tree.entries}
    contents = {
        file: {path: tree.entries[path].id for path in paths if path in tree.entries} for file, paths in inputs.items()
    }
    return [
        PlannedObject(file, capability, own, inputs[file], content_key(tools, file, own, contents[file]))
        for capability, own in flags.items()
        for file in inputs
        if capability in capabilities_of(file)
    ]
