"""The command that repeats a run, with its builds pinned and without local paths."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence

from runner.analysis.description import shown_env
from runner.analysis.timed_code import masked, with_files_apart
from runner.environments.backends import CONTAINERS
from runner.model.build import Build, Library, Source
from runner.model.experiment import Experiment
from runner.text import without_secrets

_SECRET_OPTION = re.compile(r"--(?:(?:hf|auth|access|api)[-_]?(?:token|key)|token|[\w-]*(?:secret|password))")
_FLAGS = {
    "only": "--only",
    "overrides": "--set",
    "device": "--device",
    "cuda": "--cuda",
    "threads": "--threads",
    "jobs": "--jobs",
    "threshold_percent": "--threshold",
    "allocator": "--allocator",
    "cold_l2": "--cold-l2",
    "clock": "--clock",
    "budget_seconds": "--budget",
    "timeout_seconds": "--timeout",
    "allow_output_changes": "--allow-output-changes",
}


def repeat_command(experiment: Experiment, command: Sequence[str] = ()) -> str:
    """`command` stands in for `ab` or `run`, with any options of its own."""
    builds, changed = experiment.builds, experiment.options.model_dump(exclude_defaults=True)
    words = ["runner", *(command or ["ab" if len(builds) > 1 else "run"])]
    for position, build in enumerate(builds):
        flag = "--build" if len(builds) == 1 else "--head" if position else "--base"
        words += [flag, build.public_spec or build.pinned_spec]
    for prefix, build in zip(("--base-", "--head-") if len(builds) > 1 else ("--",), builds, strict=False):
        words += option_words(f"{prefix}env", shown_env(build.env)) + option_words(f"{prefix}with", _extras(build))
    words += [masked(word, matrix) for matrix in with_files_apart(experiment.matrices) for word in matrix.arguments]
    from_source = any(build.is_compiled for build in builds) and not any(build.route == "patch" for build in builds)
    words += option_words("--from-source", from_source) or option_words("--exact", experiment.exact)
    words += option_words("--build-env", shown_env(experiment.build_env))
    words += option_words("--python", experiment.python or None)
    words += option_words("--backend", {build.backend for build in builds if build.recipe} - {CONTAINERS})
    if "threads" in changed:
        changed["threads"] = ",".join(map(str, changed["threads"]))
    words += [word for name, flag in _FLAGS.items() for word in option_words(flag, changed.get(name))]
    passed_on = next((matrix.program.arguments for matrix in experiment.matrices if matrix.program), ())
    return shlex.join([*words, *["--"] * bool(passed_on), *_without_secret_values(passed_on)])


def _without_secret_values(words: Sequence[str]) -> list[str]:
    """Of a program's own options, as in `--token abc` and `--password=abc`."""
    shown = []
    for before, word in zip(("", *words), words, strict=False):
        flag, equals, _ = word.partition("=")
        if _SECRET_OPTION.fullmatch(before) and not word.startswith("-"):
            shown.append("***")
        else:
            shown.append(f"{flag}=***" if equals and _SECRET_OPTION.fullmatch(flag) else without_secrets(word))
    return shown


def option_words(flag: str, value: object) -> list[str]:
    if value is None or isinstance(value, bool):
        return [flag] if value else []
    if isinstance(value, Mapping):
        value = [f"{name}={item}" for name, item in value.items()]
    values = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    texts = (f"{one:f}".rstrip("0").rstrip(".") if isinstance(one, float) else str(one) for one in values)
    return [word for text in texts for word in (flag, text)]


def _extras(build: Build) -> list[str]:
    return [*_requirements(build), *map(_library, build.libraries)]


def _library(library: Library) -> str:
    extras = f"[{','.join(library.extras)}]" if library.extras else ""
    if library.kind != "git":
        return library.place + extras
    subdirectory = f"#subdirectory={library.subdirectory}" if library.subdirectory else ""
    return f"{library.name}{extras} @ git+{library.public_place}@{library.commit}{subdirectory}"


def _requirements(build: Build) -> list[str]:
    if build.recipe and isinstance(vision := build.recipe.torchvision, Source):
        return [*(text for text in build.extras if not text.startswith("torchvision")), f"torchvision@{vision.commit}"]
    return list(build.extras)
