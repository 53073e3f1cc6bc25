"""What a report says about its builds, its machine and its method."""

import re

from runner.analysis import patches
from runner.analysis.comparison import BuildSummary, LibrarySummary
from runner.analysis.repeat import diff_of, public_spec
from runner.analysis.samples import Samples
from runner.analysis.verdict import FALSE_ALARM_RATE
from runner.errors import listing
from runner.model.build import ELSEWHERE, Build, Library, Source, commit_named_by
from runner.model.experiment import Experiment, Machine
from runner.model.facts import BuildFacts
from runner.model.harmless import shown_env
from runner.text import byte_size, count, duration

_COMMIT_PATH = re.compile(r"[\w.-]+/[\w.-]+/commit/[0-9a-f]{40}")


def summarize_build(build: Build, role: str, facts: BuildFacts | None, base: Build) -> BuildSummary:
    commit, github = _real_commit(build, facts)
    config = facts.config if facts else ""
    if build.change:
        config = config.replace(f"COMMIT_SHA={build.change.commit}, ", "")
    return BuildSummary(
        name=build.name,
        spec=build.spec,
        backend=build.backend,
        torch_version=facts.torch_version if facts else build.torch,
        route=build.route,
        origin=_origin(build),
        commit=commit,
        commit_url=_commit_url(github, commit),
        python=facts.python if facts else None,
        packages=facts.packages if facts else {},
        env=shown_env(build.env),
        config=config,
        carried_onto=build.carried_onto or None,
        patch=patches.summary(build, facts),
        distributions=facts.distributions if facts else {},
        libc=facts.libc or None if facts else None,
        libraries=tuple(summarize_library(library, facts) for library in build.libraries),
        branch=build.checkout.branch or None if build.checkout else None,
        edited=build.checkout.is_edited if build.checkout else None,
        left_out=build.left_out,
        diff=diff_of(build, role, base),
        public_spec=public_spec(build),
    )


def _real_commit(build: Build, facts: BuildFacts | None) -> tuple[str | None, str | None]:
    """With its repository on GitHub. Never the one that the runner has made of a change, which nobody can look up."""
    if build.checkout:
        return build.checkout.commit, build.checkout.github
    if build.change and build.commit == build.change.commit != build.change.parent:
        return None, None
    if build.commit is None and facts and re.fullmatch(r"[0-9a-f]{40}", facts.git_version):
        return commit_named_by(facts.torch_version, facts.git_version), build.github
    return build.commit, build.github


def summarize_library(library: Library, facts: BuildFacts | None) -> LibrarySummary:
    return LibrarySummary(
        name=library.name,
        version=(facts.distributions.get(library.name) if facts else None) or library.version or None,
        kind=library.kind,
        origin=_library_origin(library),
        commit=library.commit or None,
        commit_url=_commit_url(library.github, library.commit),
        edited=library.is_edited,
        content=library.content,
    )


def _commit_url(github: str | None, commit: str | None) -> str | None:
    # A run folder can come from a fork's workflow, so even these are checked before they go into a link.
    path = f"{github}/commit/{commit}"
    return f"https://github.com/{path}" if _COMMIT_PATH.fullmatch(path) else None


def _library_origin(library: Library) -> str:
    if library.wheel:
        return f"the wheel {library.wheel.filename}"
    name = library.place.rpartition("/")[2]
    if library.kind == "git":
        place = f"the local repository {name}" if library.place.startswith("file://") else library.place
    else:
        place = f"the folder {name if library.place.startswith(ELSEWHERE) else library.place}"
    commit = f" at {library.commit[:10]}" if library.commit else ""
    return place + commit + " with uncommitted edits" * library.is_edited


def route_in_words(build: Build) -> str:
    libraries = (f", with {library.name} from {_library_origin(library)}" for library in build.libraries)
    return _torch_in_words(build) + "".join(libraries)


def _torch_in_words(build: Build) -> str:
    overlay, recompiled, parts = build.overlay, build.recompiled, []
    if recompiled:
        unchanged = " unchanged" if recompiled.commit == recompiled.wheel_commit else ""
        parts.append(f"{count(len(recompiled.files), 'C++ file')} recompiled{unchanged}")
    for files, what in ((overlay.removed, "removed"), (overlay.files, "laid over it")) if overlay else ():
        noun = "Python file" if all(file.endswith(".py") for file in files) else "file"
        parts += [f"{count(len(files), noun)} {what}"] if files else []
    return f"{build.origin} with {' and '.join(parts)}" if parts else build.origin


def _origin(build: Build) -> str:
    words = _torch_in_words(build)
    if build.recipe and isinstance(build.recipe.torchvision, Source):
        words += f", with torchvision compiled from {build.recipe.torchvision.commit[:10]}"
    return words + (", from the cache" if build.from_cache else "")


def machine_names(experiment: Experiment) -> list[str]:
    """For each shard of a merged run, but only if they did not all have one machine."""
    distinct = list(dict.fromkeys(machine.id for machine in experiment.shard_machines))
    return [f"machine {distinct.index(m.id) + 1}" for m in experiment.shard_machines] if len(distinct) > 1 else []


def describe_machines(experiment: Experiment, samples: Samples) -> list[str]:
    if names := machine_names(experiment):
        first = {name: names.index(name) for name in names}
        return [f"{name}: {_machine(experiment.shard_machines[at], samples, at + 1)}" for name, at in first.items()]
    return [_machine(experiment.machine, samples, None)] if experiment.machine else []


def _machine(machine: Machine, samples: Samples, shard: int | None) -> str:
    parts = count(len(machine.cpus), "CPU"), byte_size(machine.memory_bytes), f"{machine.system} {machine.architecture}"
    records = [record for record in samples.builds if shard in (None, record.shard)]
    if not records:
        return ", ".join(parts)
    facts = records[0].facts
    settings = {f"{count(r.threads, 'thread')} on CPU {listing(r.facts.cpus, 64) or 'any'}": None for r in records}
    text = f"{', '.join([facts.cpu_model, *parts])}; {'; '.join(settings)}"
    if facts.gpu:
        details = ", ".join(f"{name.replace('_', ' ')} {value}" for name, value in facts.gpu.items() if name != "name")
        text += f"; GPU {facts.gpu.get('name')} ({details})"
    return text


def _packages_of_programs(experiment: Experiment, samples: Samples) -> list[str]:
    """The user has not named them, and must be able to see what was measured."""
    programs = [matrix for matrix in experiment.matrices if matrix.program]
    wanted = (re.split(r"[^\w.-]", text)[0] for matrix in programs for text in matrix.variants[0].requires)
    all_facts = list(filter(None, map(samples.facts, range(len(experiment.builds)))))
    versions = {name: [facts.distributions.get(name) for facts in all_facts] for name in wanted}
    named = [f"{name} {' and '.join(dict.fromkeys(filter(None, own)))}" for name, own in versions.items() if any(own)]
    return [f"The program's packages: {', '.join(named)}."] * bool(named)


def describe_method(experiment: Experiment, samples: Samples) -> list[str]:
    options = experiment.options
    if experiment.search and not experiment.cases:
        return []
    # A released version timed without parents, and under an allocator that gave no memory back.
    steady = "a steady allocator" if samples.last_parent else "an allocator that hides the cost of page faults"
    allocator = steady if options.allocator == "steady" else "the system's allocator"
    rounds = max(
        (samples[case].rounds(cell) for case in experiment.cases for cell in experiment.cells(case)), default=0
    )
    at_once = sum(samples[case].ran_at_once() for case in experiment.cases)
    long_calls = f"In {count(at_once, 'case')} with long calls, they ran at once on one CPU and were timed by CPU time."
    cache = " and a cold L2 cache" if options.cold_l2 else ""
    kernels = "The times are the kernels' own, on the GPU's timeline. What the host takes to launch them is left out."
    if any(variant.once for matrix in experiment.matrices for variant in matrix.variants):
        kernels += " A `once` statement keeps the wall clock."
    return [
        *[kernels] * (options.clock == "device"),
        f"The sides took turns in short blocks, in random order on the same CPUs, with {allocator}{cache}: "
        f"up to {count(rounds, 'round')}, in {duration(samples.seconds)}.",
        *([long_calls] if at_once else []),
        *_packages_of_programs(experiment, samples),
        f"Speed-up is base time over head time, with a 95% interval over the rounds. Faster and slower are past "
        f"{options.threshold_percent:g}%, with a {FALSE_ALARM_RATE:.0%} chance of any false alarm among "
        f"{count(experiment.comparisons, 'ratio')}; same has its whole interval within {options.threshold_percent:g}%.",
    ]
