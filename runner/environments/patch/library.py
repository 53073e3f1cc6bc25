"""Has the tool compile and link a patch in the wheel's environment, unless the cache has it."""

import functools
import json
import math
import re
import shutil
from pathlib import Path
from typing import Any

from runner.builds.patch.refusals import Refusals
from runner.builds.patch.tree import SourceTree
from runner.builds.source import parallel_compiles
from runner.environments.base import Backend, Environment
from runner.environments.log import build_log
from runner.environments.patch import compilers, tool
from runner.environments.patch.flags import WheelFacts, capabilities_of, flags_by_capability
from runner.environments.patch.headers import write_headers
from runner.environments.patch.objects import PlannedObject, plan_objects
from runner.environments.patch.sharing import companions_for
from runner.errors import BuildError
from runner.leases import hold
from runner.model.build import Recipe
from runner.model.frozen import content_key
from runner.scratch import cache_dir, exclusive, link_or_copy, scratch_dir, write_atomically
from runner.services.repository import Repository
from runner.text import count

LIBRARY, FACTS, LINES = "libtorch_patch.so", "libtorch_patch.json", "libtorch_patch.lines"
# One that was out of reach may come back.
_FETCHED_HEADER = re.compile(r"FBGEMM's headers|the header (fbgemm|mkl)")
_TOOL = Path(tool.__file__).parent
_ENTRY_POINT = "import sys\nfrom torch_ab_tool.job import main\nmain(sys.argv[1])\n"


class PatchRefused(BuildError):
    """Only compiling could show that this patch would not be faithful."""

    def __init__(self, reason: str, has_a_way_round: bool = False) -> None:
        """A way round is another wheel, or more files. Resolving again finds it among the `refusals`."""
        remedy = "Pin the builds again." if has_a_way_round else "Compile it with --from-source."
        super().__init__(f"The change cannot be patched into the wheel: {reason}.", remedy)
        self.reason, self.has_a_way_round = reason, has_a_way_round


class AllCapabilitiesNeeded(BuildError):
    """The code of a capability that was not compiled may still run."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"The kernels must be compiled for every CPU capability: {reason}.", "Start a new run.")


@functools.cache
def tool_version() -> str:
    return content_key(
        [path.read_text("utf-8") for path in sorted(_TOOL.parent.rglob("*")) if path.suffix in (".py", ".h")]
    )


def refusals() -> Refusals:
    return Refusals(tool_version())


class PatchLibrary:
    def __init__(self, recipe: Recipe, backend: Backend, log_path: Path | None = None) -> None:
        assert recipe.recompiled
        self._patch, self._backend, self._torch = recipe.recompiled, backend, recipe.torch
        self._wheel_key = content_key(str(recipe.torch), recipe.python, recipe.index, backend.builder.system_of(recipe))
        self._log_path = log_path or cache_dir("logs") / f"{self._wheel_key}.log"
        self._facts = cache_dir("indexes") / f"{content_key(self._wheel_key, tool_version())}.facts"
        repository = Repository(self._patch.repository)
        self._original = SourceTree(repository, repository.resolve(self._patch.wheel_commit))
        self._changed = SourceTree(repository, repository.resolve(self._patch.commit), self._original)

    def objects_to_compile(self) -> int:
        """This side's own. Before the wheel has been looked at, none can be in the cache."""
        if not self._facts.exists():
            return sum(len(capabilities_of(file, self._patch.capabilities)) for file in self._patch.files)
        return sum(not planned.cached.exists() for planned in self._plan(self._changed))

    def write(self, folder: Path, builder: Environment) -> None:
        """The library, and beside it what its loader needs."""
        hold("patches")
        if not self._facts.exists():
            self._describe_wheel(builder)
        if self.wheel.obstacle:
            raise self._refusal(self.wheel.obstacle, is_the_wheels=True)
        originals, changed = self._plan(self._original), self._plan(self._changed)
        keys = [[planned.key for planned in side] for side in (originals, changed)]
        key = content_key(tool_version(), *keys, self._patch.capabilities)
        memo, library = (cache_dir("patches") / f"{key}{suffix}" for suffix in (".json", ".so"))
        with exclusive(key, "this patch"):
            kept = json.loads(memo.read_bytes()) if memo.exists() else None
            result = kept or self._link(originals, changed, builder, library)
            if "refusal" in result:
                raise self._refusal(result["refusal"], result["is_the_wheels"])
            write_atomically(memo, json.dumps(result).encode())
        if "needs_all_capabilities" in result:
            raise AllCapabilitiesNeeded(result["needs_all_capabilities"])
        link_or_copy(library, folder / LIBRARY)
        link_or_copy(library.with_suffix(".lines"), folder / LINES)
        wheel_compiler = f"GCC {self.wheel.gcc}" if self.wheel.gcc else "a compiler other than GCC"
        about = {"commit": self._patch.commit, "files": self._patch.files, "wheel_compiler": wheel_compiler}
        (folder / FACTS).write_text(json.dumps({**result, **about}))

    def flags(self) -> dict[str, list[str]]:
        return flags_by_capability(self.wheel, self._original)

    @functools.cached_property
    def wheel(self) -> WheelFacts:
        return WheelFacts.model_validate_json(self._facts.read_bytes())

    def _refusal(self, reason: str, is_the_wheels: bool) -> PatchRefused:
        """Notes what it teaches."""
        patch = self._patch
        if is_the_wheels:
            refusals().note_wheel(self._torch, reason)
            return PatchRefused(reason, has_a_way_round=True)
        companions = companions_for(reason, patch.files, self._original)
        for file, others in companions.items():
            refusals().note_companions(patch.wheel_commit, file, others)
        if not (companions or _FETCHED_HEADER.search(reason)):
            # What fails without the change fails with the next edit too.
            tree = self._original if reason.startswith("even unchanged") else self._changed
            refusals().note_files(patch.wheel_commit, patch.files, tree, reason)
        return PatchRefused(reason, has_a_way_round=bool(companions))

    def _describe_wheel(self, builder: Environment) -> None:
        title = "Reading how the wheel was compiled"
        with scratch_dir() as folder, build_log(self._log_path, title, "wheel-facts", self._backend.name) as log:
            _write_job({"task": "describe"}, folder)
            if self._backend.builder.run_job(builder, folder, None, log):
                raise log.failure(title)
            write_atomically(self._facts, (folder / "output/result.json").read_bytes())

    def _plan(self, tree: SourceTree) -> list[PlannedObject]:
        return [planned for planned in self._plan_all(tree) if self._is_compiled(planned)]

    def _is_compiled(self, planned: PlannedObject) -> bool:
        return planned.capability in capabilities_of(planned.source, self._patch.capabilities)

    def _plan_all(self, tree: SourceTree) -> list[PlannedObject]:
        tools = content_key(self._wheel_key, self._patch.with_system_compiler)
        return plan_objects(self._patch.files, tree, self.flags(), tools)

    def _link(
        self, originals: list[PlannedObject], changed: list[PlannedObject], builder: Environment, library: Path
    ) -> dict[str, Any]:
        compiler = self._compiler()
        parallel = parallel_compiles(self._backend.runtime.machine(), "cpu")
        everything = {planned.key: planned for planned in (*originals, *changed)}.values()
        missing = [planned for planned in everything if not planned.cached.exists()]
        skipped = [
            (name, planned)
            for name, tree in (("original", self._original), ("changed", self._changed))
            for planned in self._plan_all(tree)
            if not self._is_compiled(planned)
        ]
        job = {
            "task": "link",
            "compiler": compilers.PROGRAM if compiler else "c++",
            "parallel": parallel,
            "originals": [planned.in_job("original") for planned in originals],
            "changed": [planned.in_job("changed") for planned in changed],
            "skipped": [planned.in_job(name) for name, planned in skipped],
        }
        files = count(len(self._patch.files), "C++ file")
        title = f"Compiling {count(len(missing), 'object')} of {files}" if missing else f"Linking {files}"
        # The time of a link alone says nothing of a compile's.
        kind, rounds = ("objects", math.ceil(len(missing) / parallel)) if missing else ("link", 1)
        with scratch_dir() as folder:
            (folder / "cached").mkdir()
            for planned in everything:
                if planned not in missing:
                    link_or_copy(planned.cached, folder / "cached" / planned.cached.name)
            # The tool may preprocess those that it skips.
            read = [*missing, *(planned for _, planned in skipped)]
            self._write_sources(set().union(*(planned.inputs for planned in read)), folder)
            _write_job(job, folder)
            with build_log(self._log_path, title, kind, self._backend.name, rounds) as log:
                try:
                    code = self._backend.builder.run_job(builder, folder, compiler, log)
                finally:
                    for planned in missing:
                        if (made := folder / "output" / planned.cached.name).exists():
                            made.replace(planned.cached)
                if code:
                    raise log.failure("Compiling the change")
            if (folder / "output" / LINES).exists():
                (folder / "output" / LINES).replace(library.with_suffix(".lines"))
                (folder / "output" / LIBRARY).replace(library)
            return dict(json.loads((folder / "output/result.json").read_bytes()))

    def _compiler(self) -> Path | None:
        if self._patch.with_system_compiler:
            return None
        if not self.wheel.gcc:
            raise compilers.CompilerUnavailable("The wheel was not built with GCC.")
        return compilers.fetch_gcc(self.wheel.gcc)

    def _write_sources(self, included: set[str], folder: Path) -> None:
        # An include that a macro names is not in `included`, and must not fall back on the wheel's old copy.
        changed = {path for path in self._changed.differing(self._original) if path.startswith("aten/")}
        self._original.write(included | changed, folder / "original")
        self._changed.write(included | changed, folder / "changed")
        for path in changed - self._changed.entries.keys():
            if not (deleted := folder / "changed" / path).exists():
                deleted.parent.mkdir(parents=True, exist_ok=True)
                deleted.write_text('#error "the change deletes this file"\n')
        write_headers(included, self.wheel, self._original, folder / "third_party")


def _write_job(job: dict[str, Any], folder: Path) -> None:
    shutil.copytree(_TOOL, folder / "torch_ab_tool", ignore=shutil.ignore_patterns("__pycache__"))
    (folder / "job.py").write_text(_ENTRY_POINT)
    (folder / "job.json").write_text(json.dumps(job))
    (folder / "output").mkdir()
