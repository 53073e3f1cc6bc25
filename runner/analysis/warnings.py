"""What can bias a result or weakens it: differences between the builds, and trouble with the machine."""

import math
import re
import statistics
from collections.abc import Callable, Sequence

from runner.analysis import patches
from runner.analysis.comparison import Row
from runner.analysis.samples import Samples
from runner.analysis.verdict import FIRST_LOOK, ROUNDS_FOR_SAME, finest_margin
from runner.errors import listing
from runner.model.build import Build
from runner.model.experiment import Experiment
from runner.model.facts import BuildFacts
from runner.text import count, duration

_CONFIG_FACTS = {
    "compiler": r"^\s*- ((?:GCC|clang|MSVC) [\d.]+)",
    "BLAS": r"BLAS_INFO=(\w+)",
    "MKL": r"Math Kernel Library Version ([\d.]+)",
    "oneDNN": r"(?:MKL-DNN|oneDNN) v([\d.]+)",
    "OpenMP": r"- OpenMP (\d+)",
    "CPU capability": r"CPU capability usage: (.+)",
    "build type": r"BUILD_TYPE=(\w+)",
}
# Packages that come with torch or torchvision, by what they are for. The tools build, install and download.
_TOOLS = (
    "cmake|lit|ninja|pip|setuptools|wheel|packaging|uv|filelock|fsspec|typing-extensions"
    "|requests|urllib3|idna|certifi|charset-normalizer"
)
_FOR_THE_GPU = "nvidia-.*|cuda-.*|(pytorch-)?triton.*|apache-tvm-ffi"
_FOR_THE_COMPILER = "sympy|mpmath|networkx|jinja2|markupsafe"
_ROUNDS_TO_BLAME_NOISE = 8
_NOISY_SHARE = 0.25
_BUILT_UNLIKE = (
    "{} is compared with {}, so the compiler and its flags differ along with the code. "
    "Use --base merge-base to build both the same way."
)


def built_unlike(builds: Sequence[Build]) -> list[str]:
    """Nothing is known of a build that is used as it is."""
    base, *heads = builds
    if base.target:
        return []
    if any(base.is_compiled != head.is_compiled for head in heads if not head.target):
        return [_BUILT_UNLIKE.format("A wheel", "a source build")]
    is_mixed = any(bool(base.ci_wheel) != bool(head.ci_wheel) for head in heads if not head.target)
    return [_BUILT_UNLIKE.format("A wheel of CI", "one that was built elsewhere")] * is_mixed


def warnings_for(
    experiment: Experiment, samples: Samples, all_facts: Sequence[BuildFacts | None], rows: list[Row]
) -> list[str]:
    builds, device, warnings = experiment.builds, experiment.options.device, _completeness(experiment, samples, rows)
    for head, facts in zip(builds[1:], all_facts[1:], strict=True):
        if facts and (first := all_facts[0]):
            differences = differing(_conditions(builds[0], first, device), _conditions(head, facts, device))
            named = {*facts.packages, *(library.name for build in (builds[0], head) for library in build.libraries)}
            idle = _idle_packages(experiment, rows)
            changes = {text.split()[0]: text for text in _packages_differing(first, facts)}
            others = [text for name, text in changes.items() if name not in named and not idle(name)]
            if text := ", ".join(filter(None, [*differences, listing(others, 5)])):
                warnings.append(f"{builds[0].name} and {head.name} also differ in: {text}.")
            warnings += _differing_files(builds[0], first, head, facts)
    warnings += [note for matrix in experiment.matrices if matrix.program for note in matrix.program.notes]
    warnings += built_unlike(builds) + patches.warnings(builds, all_facts)
    for build, facts in zip(builds, all_facts, strict=True):
        if facts and facts.debug:
            warnings.append(f"{build.name} is a debug build.")
        elif build.is_unoptimised:
            warnings.append(f"{build.name} is compiled with -O0, so its times say little about a release.")
        if facts and facts.libc is not None and experiment.options.allocator == "steady" and "glibc" not in facts.libc:
            warnings.append(f"{build.name} has no glibc, so its allocator is the system's and not the steady one.")
    if samples.most_jobs > 1:
        warnings.append(
            f"{samples.most_jobs} cases were measured at a time, each on cores of its own. They shared the memory's "
            "bandwidth and the last cache, so confirm a memory-bound row with --jobs 1."
        )
    crowded = {(record.threads, len(record.facts.cpus)) for record in samples.builds}
    for threads, cpus in sorted(pair for pair in crowded if pair[0] > pair[1] > 0):
        warnings.append(f"{threads} threads shared {count(cpus, 'CPU')}, so those times include waiting for one.")
    if throttled := samples.throttled_blocks:
        share = f"{sum(throttled.values()):,} of {samples.timed_blocks:,} blocks"
        warnings.append(
            f"The GPU was throttled ({listing(sorted(throttled))}) in {share}. A side that draws more power can "
            "slow both, so fix the clock with `nvidia-smi --lock-gpu-clocks`."
        )
    return warnings + _noise(rows, samples, experiment.options.threshold_percent)


def _idle_packages(experiment: Experiment, rows: list[Row]) -> Callable[[str], bool]:
    """Tells those that cannot bear on this run's times. One that is unknown, or that the user names, can."""
    patterns = [_TOOLS]
    if experiment.options.device == "cpu":
        patterns.append(_FOR_THE_GPU)
    variants = [variant for matrix in experiment.matrices for variant in matrix.variants]
    has_compiled = any(any(row.metrics.get("compile_seconds", ())) for row in rows)
    if not (has_compiled or any(variant.compiled for variant in variants)):
        patterns.append(_FOR_THE_COMPILER)
    texts = [text for build in experiment.builds for text in build.extras]
    texts += [matrix.setup for matrix in experiment.matrices]
    texts += [text for variant in variants for text in (variant.setup, variant.stmt, *variant.requires)]
    texts += {case.timing.stmt for case in experiment.cases if case.timing}
    mentioned = set(re.findall(r"[\w-]+", " ".join(texts).lower().replace("_", "-")))
    return lambda name: name not in mentioned and bool(re.fullmatch("|".join(patterns), name))


def _differing_files(base: Build, base_facts: BuildFacts, head: Build, head_facts: BuildFacts) -> list[str]:
    """A developer's builds often have one version and one commit, so only their files tell them apart."""
    one, other = base_facts.files, head_facts.files
    if not (one and other) or (base.target == head.target and one == other):
        return []
    if not (names := sorted(name for name in one.keys() | other.keys() if one.get(name) != other.get(name))):
        return [f"{base.name} and {head.name} have the same files, in torch and in the packages that the cases import."]
    return [f"{base.name} and {head.name} differ in {count(len(names), 'file')}: {listing(names, 10)}."]


def stated_in(config: str) -> dict[str, str]:
    found = {name: re.findall(pattern, config, re.MULTILINE) for name, pattern in _CONFIG_FACTS.items()}
    # A clang build also names the GCC that it poses as, first.
    return {name: matches[-1].strip() if matches else "none" for name, matches in found.items()}


def differing(base: dict[str, str], head: dict[str, str]) -> list[str]:
    return [f"{name} {base[name]} → {head[name]}" for name in base if base[name] != head.get(name, base[name])]


def package_differences(builds: Sequence[Build], all_facts: Sequence[BuildFacts | None]) -> list[str]:
    heads = zip(builds[1:], all_facts[1:], strict=True)
    found = {head.name: _packages_differing(all_facts[0], facts) for head, facts in heads}
    return [f"{builds[0].name} → {name}: {', '.join(texts)}" for name, texts in found.items() if texts]


def _packages_differing(base: BuildFacts | None, head: BuildFacts | None) -> list[str]:
    if not (base and head and base.distributions and head.distributions):
        return []
    names = sorted({*base.distributions, *head.distributions} - {"torch"})
    return differing(*({name: side.distributions.get(name, "none") for name in names} for side in (base, head)))


def _conditions(build: Build, facts: BuildFacts, device: str) -> dict[str, str]:
    return {
        **stated_in(facts.config),
        "debug build": "yes" if facts.debug else "no",
        "Python": facts.python,
        **({"Python's compiler": facts.python_compiler} if facts.python_compiler else {}),
        **({} if facts.libc is None else {"C library": facts.libc or "not glibc"}),
        **{name: version for name, version in facts.packages.items() if name != "torchvision"},
        **({"CUDA": facts.gpu.get("cuda", "")} if device == "cuda" else {}),
        "backend": build.backend,
    }


def _completeness(experiment: Experiment, samples: Samples, rows: list[Row]) -> list[str]:
    warnings = []
    if samples.end is None:
        warnings.append("This report is partial: the run did not finish. `runner resume` finishes it.")
    elif samples.end.reason == "budget":
        untimed = sum(not samples[case].visits and bool(samples[case].working_cells) for case in experiment.cases)
        short = sum(_lacks_rounds(row, experiment.options.threshold_percent) for row in rows)
        unseen = sum(samples[case].probes is None for case in experiment.cases)
        left = [f"{count(untimed + unseen, 'case')} not measured"] * bool(untimed + unseen)
        if left := left + [f"{count(short, 'row')} with too few rounds"] * bool(short):
            seconds = samples.end.budget_seconds
            budget = f"{seconds:.2g} s" if seconds < 10 else duration(seconds)
            warnings.append(f"The budget of {budget} left {' and '.join(left)}. Raise --budget{_by_how_much(samples)}.")
        if unseen:
            warnings.append(f"{count(unseen, 'case')} never ran, and the outputs of those are unchecked.")
    if lost := samples.lost_lines:
        warnings.append(f"{_lines(lost)} damaged and left out. `runner resume` measures again what is missing.")
    if replaced := [number for number in samples.damaged_lines if number not in lost]:
        warnings.append(f"{_lines(replaced)} damaged and left out. What was missing has been measured again.")
    if shard := experiment.shard:
        warnings.append(f"This is shard {shard.index} of {shard.count}. `runner merge` joins the shards.")
    return warnings


def _lines(numbers: list[int]) -> str:
    return (
        f"Line {numbers[0]} of samples.jsonl is"
        if len(numbers) == 1
        else f"Lines {listing(numbers, 8)} of samples.jsonl are"
    )


def _lacks_rounds(row: Row, threshold_percent: float) -> bool:
    """Not a row that was stopped just within the threshold, where no time would decide it."""
    if row.verdict != "inconclusive" or not 0 < len(row.samples) < _ROUNDS_TO_BLAME_NOISE:
        return False
    if not (row.speedup and row.low and row.high) or len(row.samples) < ROUNDS_FOR_SAME:
        return True
    is_past_the_threshold = abs(math.log(row.speedup)) > math.log1p(threshold_percent / 100)
    return is_past_the_threshold or math.log(row.high / row.low) / 2 > finest_margin(threshold_percent)


def _by_how_much(samples: Samples) -> str:
    """Empty for a run that has not stored what it needs."""
    if not (samples.end and samples.end.wanted_seconds):
        return ""
    seconds = 5 * math.ceil(1.2 * samples.end.wanted_seconds / 5)
    more = f"{seconds}s" if seconds < 120 else f"{math.ceil(seconds / 60)}m"
    return f" by {more}: `runner resume RUN --budget {more}` goes on from these samples"


def _noise(rows: list[Row], samples: Samples, threshold_percent: float) -> list[str]:
    judged = [row for row in rows if row.verdict not in ("reference", "failed") and len(row.samples) >= FIRST_LOOK]
    margins = [
        math.sqrt(row.high / row.low) - 1
        for row in judged
        if row.verdict == "inconclusive" and row.low and row.high and len(row.samples) >= _ROUNDS_TO_BLAME_NOISE
    ]
    too_wide = [margin for margin in margins if margin > threshold_percent / 100]
    if not too_wide or len(too_wide) < _NOISY_SHARE * len(judged):
        return []
    return [
        f"The machine is too noisy for a {threshold_percent:g}% threshold: "
        f"{len(too_wide)} of {count(len(judged), 'row')} ended with intervals of about "
        f"±{statistics.median(too_wide):.1%}. Quiet it, or raise --threshold or --budget{_by_how_much(samples)}."
    ]
