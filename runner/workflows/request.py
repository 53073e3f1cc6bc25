"""What the user asked for, and all that follows from it without the network or an engine."""

import datetime
import itertools
import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from runner.builds.catalog import Catalog
from runner.builds.extras import provided_modules
from runner.builds.kinds import parse_spec
from runner.builds.options import BuildOptions
from runner.builds.resolve import BuildRequest, check_requests
from runner.builds.spec import CommitKind
from runner.cases.expand import Surroundings, load_matrices
from runner.cases.matrix_file.objects import hints
from runner.cases.sources import SOURCE_OPTIONS
from runner.console import notice
from runner.environments import host
from runner.environments.backends import CONTAINERS
from runner.errors import InputError
from runner.measure.processes.launcher import refuse_thread_variables
from runner.model.build import Build
from runner.model.experiment import Experiment, Metric, Options, Shard, SlurmRequest
from runner.model.matrix import OF_THE_CHANGE, Case, Matrix, cases_of
from runner.model.shell import tuning_in
from runner.store.folder import default_folder, refuse_occupied
from runner.worker.metrics import METRICS

_Variables = tuple[tuple[str, str], ...]


class RunRequest(Options, extra="forbid"):
    """The fields have the names of the commands' parameters. Each command has only some of them."""

    build: str = ""
    base: str = ""
    heads: tuple[str, ...] = ()
    base_name: str = ""
    head_names: tuple[str, ...] = ()
    env: _Variables = ()
    base_env: _Variables = ()
    head_env: _Variables = ()
    extras: tuple[str, ...] = ()
    base_with: tuple[str, ...] = ()
    head_with: tuple[str, ...] = ()
    pins: Path | None = None
    backend: str = "auto"
    python: str = ""
    exact: bool = False
    leave_out: tuple[str, ...] = ()
    from_source: bool = False
    build_env: _Variables = ()
    # What was given for the options of `cases/sources.py`.
    sources: dict[str, str | tuple[str, ...]] = {}
    # What follows `--`.
    args: tuple[str, ...] = ()
    out: Path | None = None
    shard: tuple[int, int] | None = None
    slurm: int = 0
    slurm_options: _Variables = ()
    comment: int = 0
    repo: str | None = None
    # The ways in which this command takes its builds.
    build_flags: tuple[str, ...] = ()

    @classmethod
    def of(cls, parameters: Mapping[str, object]) -> "RunRequest":
        flags = [text for name, text in (("base", "--base and --head"), ("build", "--build")) if name in parameters]
        fields = {name: value for name, value in parameters.items() if value}
        sources = {option.name: fields.pop(option.name) for option in SOURCE_OPTIONS if option.name in fields}
        request = cls.model_validate({**fields, "sources": sources, "build_flags": flags})
        for_the_gpu = {"--cold-l2": request.cold_l2, "--cuda": request.cuda, "--clock device": request.clock != "wall"}
        if request.device != "cuda" and (flag := next(filter(for_the_gpu.get, for_the_gpu), None)):
            raise InputError(f"{flag} is for the GPU.", "Add --device cuda.")
        if request.device == "cuda" and request.jobs > 1:
            raise InputError(
                "With --jobs, the cases would slow each other down on the one GPU.", "Use --shard instead."
            )
        return request

    def or_the_changes_operators(self) -> "RunRequest":
        """A commit that comes without cases gets those of the operators that run its change."""
        if (
            self.sources
            or self.pins
            or len(self.heads) != 1
            or not isinstance(parse_spec(self.heads[0]).kind, CommitKind)
        ):
            return self
        return self.replace(sources={"op": (OF_THE_CHANGE,)})

    def check(self) -> None:
        _ = self.matrices, self.pins or self.build_requests
        if self.out:
            refuse_occupied(self.out)

    @cached_property
    def matrices(self) -> list[Matrix]:
        provided = frozenset(provided_modules((*self.extras, *self.base_with, *self.head_with)))
        matrices = load_matrices(self.sources, self, Surroundings(self, self.args, provided))
        for matrix in matrices:
            refuse_thread_variables(matrix.env, matrix.file)
            for remark in (
                *hints(matrix),
                *(f"Warning: {note}" for note in (matrix.program.notes if matrix.program else ())),
            ):
                notice(remark)
        return matrices

    @cached_property
    def cases(self) -> list[Case]:
        return cases_of(self.matrices)

    @cached_property
    def catalog(self) -> Catalog:
        return Catalog(self.device, self.cuda)

    @cached_property
    def build_requests(self) -> list[BuildRequest]:
        if self.build and any((self.base, self.heads, self.base_env, self.head_env, self.base_with, self.head_with)):
            raise InputError("--build is for one build, and --base and --head for two.", "Give one or the other.")
        if not (self.build or (self.base and self.heads)):
            raise InputError("A build is missing.", f"Give {', or '.join(self.build_flags)}.")
        if len(self.head_names) not in (0, len(self.heads)):
            raise InputError("The numbers of --head and --head-name differ.", "Name every head, or none.")
        requests = [self.one_build(self.build or self.base, self.base_name, self.base_env, self.base_with)]
        for spec, name in itertools.zip_longest(self.heads, self.head_names, fillvalue=""):
            requests.append(self.one_build(spec, name, self.head_env, self.head_with))
        check_requests(requests)
        return requests

    def one_build(self, spec: str, name: str = "", env: _Variables = (), extras: tuple[str, ...] = ()) -> BuildRequest:
        refuse_thread_variables(variables := dict((*self.env, *env)), "An --env option")
        return BuildRequest(parse_spec(spec), name, variables, (*self.extras, *extras))

    @property
    def build_options(self) -> BuildOptions:
        requires = None
        if self.sources:
            users: list[Case | Matrix] = [*self.cases, *(m for m in self.matrices if m.program or m.operators)]
            requires = tuple(dict.fromkeys(text for user in users for v in user.variants for text in v.requires))
        return BuildOptions(requires, self.python, self.from_source, dict(self.build_env), self.exact, self.leave_out)

    def out_folder(self, *prefix: str) -> Path:
        return self.out or default_folder([*prefix, *(matrix.file for matrix in self.matrices)])

    def experiment(self, builds: Sequence[Build]) -> Experiment:
        has_a_program = any(matrix.program for matrix in self.matrices)
        runs_on_the_host = any(build.backend != CONTAINERS for build in builds)
        return Experiment(
            started=datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds"),
            started_on=host.this_machine().id,
            builds=tuple(builds),
            matrices=tuple(self.matrices),
            metrics=tuple(Metric(name=metric.NAME, title=metric.TITLE, unit=metric.UNIT) for metric in METRICS),
            options=Options(**self.model_dump(include=set(Options.model_fields))).replace(cuda=self.catalog.cuda),
            build_env=dict(self.build_env),
            shell_env=tuning_in(os.environ, has_a_program and not self.threads, runs_on_the_host),
            exact=self.exact,
            python=self.python,
            shard=Shard(index=self.shard[0], count=self.shard[1]) if self.shard else None,
            slurm=SlurmRequest(shards=self.slurm, parameters=dict(self.slurm_options)) if self.slurm else None,
        )
