"""From a command's options to checked input, and from there to pinned builds."""

import dataclasses
import datetime
import functools
from pathlib import Path
from typing import Any

from runner import __version__
from runner.backends.base import Backend
from runner.backends.choose import Backends, assumed_target, target_of
from runner.builds.catalog import Catalog
from runner.builds.model import Build
from runner.builds.resolve import BuildOptions, Side, check_sides, resolve
from runner.builds.spec import Spec, parse_spec
from runner.console import notice
from runner.errors import EngineError, InputError
from runner.matrix.expand import expand
from runner.matrix.load import inline_matrix, load_matrix, with_distinct_names
from runner.matrix.model import Case, Matrix
from runner.measure.cpus import check_cpus
from runner.measure.stage import refuse_thread_variables
from runner.store.folder import default_folder, refuse_occupied
from runner.store.manifest import Manifest, Options, StoredMatrix
from runner.store.pins import read_pins
from runner.text import without_credentials
from runner.workflows.preview import announce, describe_run
from runner.workflows.routes import compile_patches, settle_routes


class Request:
    """Each command has only some of the options; the others count as not given."""

    def __init__(self, given: dict[str, Any]) -> None:
        self._given = given
        self.backends = Backends()
        self.catalog = Catalog(self.options.device, self.options.cuda)

    def __getitem__(self, option: str) -> Any:
        return self._given.get(option)

    @functools.cached_property
    def options(self) -> Options:
        if self["device"] != "cuda" and (self["cold_l2"] or self["cuda"]):
            raise InputError(f"{'--cold-l2' if self['cold_l2'] else '--cuda'} is for the GPU.", "Add --device cuda.")
        values = {
            **{name: self[name] for name in ("device", "cuda", "threads", "only", "overrides", "allocator", "cpus")},
            **{name: self[name] for name in ("cold_l2", "collect_code", "allow_output_changes")},
            "threshold_percent": self["threshold"],
            "budget_seconds": self["budget"],
            "timeout_seconds": self["timeout"],
            "fail_on_regression": self["fail_on"] == "regression",
        }
        return Options(**{name: value for name, value in values.items() if value})

    @functools.cached_property
    def matrices(self) -> list[tuple[str, Matrix]]:
        """Each with what was typed for it."""
        if self["matrices"] and (self["stmt"] or self["setup"]):
            raise InputError("--stmt and --setup stand in for a matrix.", "Give them or --matrix, not both.")
        if self["stmt"]:
            return [("", inline_matrix(self["setup"] or "", self["stmt"]))]
        if not self["matrices"]:
            raise InputError("There is nothing to measure.", "Give --matrix, for instance --matrix interp, or --stmt.")
        loaded = with_distinct_names([load_matrix(given) for given in self["matrices"]])
        for matrix in loaded:
            refuse_thread_variables(matrix.env, matrix.source.file)
        return list(zip(self["matrices"], loaded, strict=True))

    @functools.cached_property
    def cases(self) -> list[Case]:
        return expand([matrix for _, matrix in self.matrices], self.options.selection)

    @functools.cached_property
    def sides(self) -> list[Side]:
        if self["build"]:
            if any(self[name] for name in ("base", "heads", "base_env", "head_env", "base_with", "head_with")):
                raise InputError("--build is for one build, and --base and --head for two.", "Give one or the other.")
            sides = [self.side(parse_spec(self["build"]))]
        elif self["base"] and self["heads"]:
            names = list(self["head_names"])
            if len(names) not in (0, len(self["heads"])):
                raise InputError("The numbers of --head and --head-name differ.", "Name every head, or none.")
            names = names or [""] * len(self["heads"])
            heads = [self.side(parse_spec(text), "head", name) for text, name in zip(self["heads"], names, strict=True)]
            sides = [self.side(parse_spec(self["base"]), "base", self["base_name"] or ""), *heads]
        else:
            wanted = [
                text for name, text in (("base", "--base and --head"), ("build", "--build")) if name in self._given
            ]
            raise InputError("A build is missing.", f"Give {', or '.join(wanted)}.")
        check_sides(sides)
        return sides

    def side(self, spec: Spec, role: str = "", name: str = "") -> Side:
        env = dict([*(self["env"] or ()), *(self[f"{role}_env"] or ())])
        refuse_thread_variables(env, "An --env option")
        return Side(spec, name, env, (*self["extras"], *(self[f"{role}_with"] or ())))

    @property
    def build_options(self) -> BuildOptions:
        has_workload = self["matrices"] or self["stmt"]
        variants = {id(v): v for case in self.cases for v in case.variants}.values() if has_workload else ()
        requires = tuple(dict.fromkeys(text for variant in variants for text in variant.requires))
        flags = dict(self["build_env"])
        return BuildOptions(
            requires if has_workload else None, self["python"] or "", self["from_source"], flags, self["exact"]
        )

    def choose_backend(self, sides: list[Side]) -> Backend:
        return self.backends.choose(self["backend"], sides, self["python"] or "")

    def check_machine(self, backend: Backend) -> None:
        """Before any download."""
        if self.options.device == "cuda":
            backend.require_gpu()
        check_cpus(self.options.cpus, backend.machine())

    def pinned_builds(self, will_measure_here: bool = True) -> list[Build]:
        """With any C++ patches compiled, since only that shows whether their route holds."""
        backend = self.choose_backend(self._sides_or_pinned)
        if will_measure_here:
            self.check_machine(backend)
        if self["pins"]:
            builds = self._resolved(backend, {})
            announce(builds, backend)
            return compile_patches(builds, backend)
        return settle_routes(functools.partial(self._resolved, backend), backend)

    def preview(self) -> str:
        """For --dry-run, which also works without an engine."""
        try:
            backend = self.choose_backend(self._sides_or_pinned)
        except EngineError as error:
            notice(f"{error}\nThis preview assumes an engine with an empty cache.")
            builds = self._from_pins() if self["pins"] else self.builds_without_a_backend()
            return describe_run(builds, None, self.cases, self.options)
        return describe_run(self._resolved(backend, {}), backend, self.cases, self.options)

    @property
    def _sides_or_pinned(self) -> list[Side]:
        if not self["pins"]:
            return self.sides
        return [Side(Spec(b.spec, _KINDS.get(b.route, "release")), extras=b.extras) for b in self._from_pins()]

    def _resolved(self, backend: Backend, refused_files: dict[str, str]) -> list[Build]:
        if self["pins"]:
            return [b.model_copy(update={"backend": backend.name}) if b.recipe else b for b in self._from_pins()]
        options = dataclasses.replace(self.build_options, refused_files=refused_files)
        return resolve(self.sides, self.catalog, options, target_of(backend))

    def builds_without_a_backend(self) -> list[Build]:
        return resolve(self.sides, self.catalog, self.build_options, assumed_target(self["backend"]))

    def _from_pins(self) -> list[Build]:
        pins = read_pins(self["pins"])
        typed = [spec for spec in (self["build"], self["base"], *(self["heads"] or ())) if spec]
        if typed and [without_credentials(spec.strip()) for spec in typed] != [build.spec for build in pins.builds]:
            raise InputError(f"{self['pins']} pins other builds than those given.", "With --pins, leave the specs out.")
        per_build = (
            "extras",
            "env",
            "base_env",
            "head_env",
            "base_with",
            "head_with",
            "build_env",
            "base_name",
            "head_names",
        )
        if any(self[name] for name in per_build):
            raise InputError(
                "--pins already fixes each build's name, packages and environment.",
                "Give those options to `runner pin`.",
            )
        if pins.device != self.options.device or (len(pins.builds) == 1) != ("base" not in self._given):
            raise InputError(f"{self['pins']} was written for another --device or command.", "Run `runner pin` again.")
        if missing := [text for text in self.build_options.requires or () if text not in pins.requires]:
            raise InputError(
                f"The matrix needs {missing[0]}, which {self['pins']} lacks.", "Give `runner pin` the same --matrix."
            )
        return list(pins.builds)

    def check_input(self) -> None:
        """All that can be refused without the network or an engine."""
        _ = self.cases, self["pins"] or self.sides
        if self["out"]:
            refuse_occupied(self["out"])

    def out_folder(self, prefix: str = "") -> Path:
        out: Path = self["out"] or default_folder([*filter(None, [prefix]), *(m.source.file for _, m in self.matrices)])
        return out

    def manifest(self, builds: list[Build], **more: Any) -> Manifest:
        return Manifest(
            runner_version=__version__,
            started=datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds"),
            builds=tuple(builds),
            matrices=tuple(StoredMatrix.of(given, matrix.source) for given, matrix in self.matrices),
            options=self.options,
            build_env=dict(self["build_env"]),
            exact=self["exact"],
            **more,
        )


# For choosing a backend, a pinned build counts as the kind of spec that gives its route.
_KINDS: dict[str, Any] = {"overlay": "sha", "patch": "sha", "source": "sha", "image": "image", "python": "python"}
