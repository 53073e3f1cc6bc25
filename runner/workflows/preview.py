"""What a run is about to do: each side's route, why it takes it, and about how long that will be."""

import math
from collections import Counter
from collections.abc import Sequence

from runner.analysis.description import route_in_words
from runner.analysis.warnings import built_unlike
from runner.builds import cuda, wheels
from runner.builds.libraries.building import build_kind, library_key
from runner.builds.source import parallel_compiles
from runner.cases.program.clocks import timed_lines
from runner.console import notice
from runner.environments.backends import CONTAINERS
from runner.environments.base import Backend
from runner.environments.log import expected_seconds
from runner.environments.patch.flags import capabilities_of
from runner.environments.patch.library import PatchLibrary
from runner.environments.provision import compiled_sources, environment_key, missing_keys, restore_change
from runner.errors import listing
from runner.measure.timing.budget import expected_measuring_seconds
from runner.model.build import Build, Library, Recipe, Source
from runner.model.experiment import Experiment
from runner.model.matrix import OF_THE_CHANGE, Matrix
from runner.text import count, duration, one_line

_MOST_CASES = 200
_UNPROVED = (
    "Nothing is known against this patch, but only its compiled code can prove it faithful. "
    "Should it not, the run takes the next route, and at a terminal it asks before a full compile."
)


def announce(builds: Sequence[Build], backend: Backend) -> None:
    notice("\n".join(_describe_builds(builds, _build_seconds(builds, backend))))


def will_compile_torch(builds: Sequence[Build], backend: Backend) -> bool:
    recipes = [build.recipe for build in builds if build.recipe and missing_keys(build.recipe, backend)]
    return any(source.project == "torch" for recipe in recipes for source in _to_compile(recipe, backend))


def describe_run(experiment: Experiment, backend: Backend | None) -> str:
    builds, cases, options = experiment.builds, experiment.cases, experiment.options
    seconds, lines = _build_seconds(builds, backend), []
    for matrix, number in Counter(case.matrix.name for case in cases).items():
        labels = list(dict.fromkeys(case.label for case in cases if case.matrix.name == matrix))
        lines += [f"{matrix}: {count(number, 'case')}", *(f"  {label}" for label in labels[:_MOST_CASES])]
        lines += ["  … `runner matrix` lists them all."] if len(labels) > _MOST_CASES else []
    lines += [line for matrix in experiment.matrices if matrix.program for line in outline_of(matrix)]
    for name in (name for matrix in experiment.matrices for name in matrix.operators):
        chosen = "The operators that run the head's change are found once it is built."
        lines.append(chosen if name == OF_THE_CHANGE else f"{name}: its cases are made in the base.")
    lines += ["", *_describe_builds(builds, seconds)]
    if any(time and b.recompiled for b, time in zip(builds, seconds, strict=True)):
        lines.append(_UNPROVED)
    measuring = expected_measuring_seconds(cases, len(builds), options.budget_seconds)
    building = f"about {duration(sum(seconds))} to build" if any(seconds) else "nothing to build"
    timing = f"about {duration(measuring)}" if cases else "a few seconds for each row"
    return "\n".join([*lines, f"Expected: {building}, and {timing} to measure."])


def outline_of(matrix: Matrix) -> list[str]:
    """What can be said of a program without running it."""
    return [
        f"{matrix.file}: its rows are listed when it runs in the builds.",
        *(f"  {line}: {one_line(code, 100)}" for line, code in timed_lines(matrix)),
        f"  Files: {listing(name for name in matrix.files if not name.endswith('.keep'))}",
        *(f"  Packages: {listing(variant.requires, 50)}" for variant in matrix.variants if variant.requires),
    ]


def _describe_builds(builds: Sequence[Build], seconds: list[float]) -> list[str]:
    lines = []
    for build, time in zip(builds, seconds, strict=True):
        pinned = f" ({build.pinned_spec})" if build.recipe and build.pinned_spec != build.name else ""
        cost = f"About {duration(time)} to build." if time else "Ready."
        lines.append(f"{build.name}{pinned}: route {build.route}, {route_in_words(build)}. {cost}")
        if build.carried_onto:
            lines += [f"  Only its own change is measured, carried onto {build.carried_onto}. --exact turns this off."]
        if build.reason:
            lines.append(f"  Why: {build.reason}.")
        if build.recompiled and build is builds[-1]:
            lines.append(f"  Recompiled: {listing(build.recompiled.files, 30)}")
        for reason in dict.fromkeys(build.left_out.values()):
            paths = [path for path, own in build.left_out.items() if own == reason]
            lines.append(f"  Left out ({reason}): {listing(paths, 6)}")
        lines += [f"  Warning: {note}" for note in build.notes]
    if any(build.is_compiled and time for build, time in zip(builds[1:], seconds[1:], strict=True)):
        lines.append("If the cases do not need the file that forces the full compile, --leave-out PATH spares it.")
    return lines + [f"Warning: {text}" for text in (*built_unlike(builds), *cuda.warnings(builds))]


def _build_seconds(builds: Sequence[Build], backend: Backend | None) -> list[float]:
    """A wheel that several sides share counts once. Without a backend, nothing is taken to be in the cache."""
    name, installed, seconds = backend.name if backend else CONTAINERS, list[Recipe](), []

    def is_ready(recipe: Recipe) -> bool:
        return recipe in installed or (backend is not None and backend.cache.has(environment_key(recipe, backend)))

    for build in builds:
        recipe, time = build.recipe, 0.0
        if recipe and not is_ready(recipe):
            if not is_ready(recipe.unpatched()):
                time += expected_seconds("install", name) * (not is_ready(recipe.bare()))
                time += expected_seconds("install" if recipe.has_unpublished_torch else "extend", name)
                time += sum(expected_seconds(source.project, name) for source in _to_compile(recipe, backend))
                time += sum(expected_seconds(build_kind(library), name) for library in _to_build(recipe, backend))
            if recipe.is_patched:
                time += expected_seconds("overlay", name) + _patch_seconds(build, recipe, backend)
            installed += [recipe, recipe.unpatched(), recipe.bare()]
        seconds.append(time)
    return seconds


def _to_compile(recipe: Recipe, backend: Backend | None) -> list[Source]:
    if backend is None:
        return [package for package in (recipe.torch, recipe.torchvision) if isinstance(package, Source)]
    return [source for key, source in compiled_sources(recipe, backend).items() if not wheels.cached_wheel(key)]


def _to_build(recipe: Recipe, backend: Backend | None) -> list[Library]:
    sources = [library for library in recipe.libraries if not library.wheel]
    if backend is None:
        return sources
    system = backend.builder.system_of(recipe)
    return [library for library in sources if not wheels.cached_wheel(library_key(recipe, library, system))]


def _patch_seconds(build: Build, recipe: Recipe, backend: Backend | None) -> float:
    if recipe.recompiled is None:
        return 0
    if backend is None:
        objects = sum(len(capabilities_of(file, recipe.recompiled.capabilities)) for file in recipe.recompiled.files)
        return expected_seconds("objects", CONTAINERS) * objects / 2
    restore_change(build)
    parallel = parallel_compiles(backend.runtime.machine(), "cpu")
    rounds = math.ceil(PatchLibrary(recipe, backend).objects_to_compile() / parallel)
    return expected_seconds("objects", backend.name) * rounds
