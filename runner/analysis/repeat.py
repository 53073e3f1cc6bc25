"""The command that repeats a run, with its builds pinned and without local paths."""

import shlex
from collections.abc import Iterable, Mapping, Sequence

from runner.analysis.comparison import Diff
from runner.analysis.diffs import public_diff
from runner.analysis.timed_code import with_files_apart
from runner.environments.backends import CONTAINERS
from runner.model.build import LEFT_OUT_ON_REQUEST, Build, Library, Source
from runner.model.experiment import Experiment
from runner.model.harmless import shown_arguments, shown_env
from runner.model.program import Program
from runner.redaction import without_secrets

_ENV_FLAGS = ("--env", "--base-env", "--head-env", "--build-env")
_CODE_FLAGS = ("--setup", "--stmt", "--set", "--only")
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
    for position, spec in enumerate(map(_spec, builds)):
        flag = "--build" if len(builds) == 1 else "--head" if position else "--base"
        words += [flag, spec]
    words += option_words("--leave-out", _left_out(builds))
    for prefix, build in zip(("--base-", "--head-") if len(builds) > 1 else ("--",), builds, strict=False):
        words += option_words(f"{prefix}env", build.env) + option_words(f"{prefix}with", _extras(build))
    words += [word for matrix in with_files_apart(experiment) for word in matrix.arguments]
    from_source = any(build.is_compiled for build in builds) and not any(build.route == "patch" for build in builds)
    words += option_words("--from-source", from_source) or option_words("--exact", experiment.exact)
    words += option_words("--build-env", experiment.build_env)
    words += option_words("--python", experiment.python or None)
    words += option_words("--backend", {build.backend for build in builds if build.recipe} - {CONTAINERS})
    if "threads" in changed:
        changed["threads"] = ",".join(map(str, changed["threads"]))
    words += [word for name, flag in _FLAGS.items() for word in option_words(flag, changed.get(name))]
    passed_on = next((shown_arguments(matrix.program) for matrix in experiment.matrices if matrix.program), [])
    assignments = [f"{name}={shlex.quote(value)}" for name, value in shown_env(experiment.shell_env).items()]
    return " ".join([*assignments, _joined(words, passed_on)])


def search_command(experiment: Experiment) -> str:
    """It is stored as a text, in which an earlier release has shown more than a report may."""
    assert experiment.search
    try:
        words = shlex.split(experiment.search.command)
    except ValueError:
        return ""
    end = words.index("--") if "--" in words else len(words)
    program = Program(kind="script", entries=(), arguments=tuple(words[end + 1 :]))
    return _joined(words[:end], shown_arguments(program))


def _joined(words: Sequence[str], passed_on: Sequence[str]) -> str:
    shown = [_shown_value(flag, word) for flag, word in zip(("", *words), words, strict=False)]
    return shlex.join([*shown, "--", *passed_on] if passed_on else shown)


def _shown_value(flag: str, word: str) -> str:
    if flag in _ENV_FLAGS:
        name, _, value = word.partition("=")
        return f"{name}={shown_env({name: value})[name]}"
    return without_secrets(word) if flag in _CODE_FLAGS else word


def diff_of(build: Build, role: str, base: Build) -> Diff | None:
    if not (build.change and _needs_its_diff(build)):
        return None
    return public_diff(build.change, f"{role}.diff", base.has_published_source)


def _needs_its_diff(build: Build) -> bool:
    """Whether no other spec gives the reader just what was measured."""
    return bool(build.change) and build.pinned_spec.startswith("patch:") and not _is_its_pushed_commit(build)


def public_spec(build: Build) -> str:
    """One that a reader has for a change. On another day or against another base, it may be carried differently."""
    if checkout := build.checkout:
        return checkout.commit if checkout.github and not checkout.is_edited else ""
    if not build.change or build.commit == build.change.commit:
        return ""
    return build.spec if build.spec.startswith(("pr:", "https://")) else build.commit or ""


def _is_its_pushed_commit(build: Build) -> bool:
    return bool(build.checkout and public_spec(build)) and not build.carried_onto


def _spec(build: Build) -> str:
    return public_spec(build) if _is_its_pushed_commit(build) else build.public_spec or build.pinned_spec


def _left_out(builds: Sequence[Build]) -> list[str]:
    """A diff lacks them already."""
    whole = [build for build in builds if not _needs_its_diff(build)]
    paths = (path for build in whole for path, reason in build.left_out.items() if reason == LEFT_OUT_ON_REQUEST)
    return list(dict.fromkeys(paths))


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
