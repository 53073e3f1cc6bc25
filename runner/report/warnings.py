"""What can bias a result or weakens it: differences between the builds, and trouble with the machine."""

import math
import re
import statistics
from collections.abc import Sequence

from runner.backends.replies import Identity
from runner.builds.model import Build
from runner.builds.summary import WHEEL_AGAINST_SOURCE, pairs_a_wheel_with_source
from runner.report import patches
from runner.report.model import Row
from runner.stats.verdict import FIRST_LOOK
from runner.store.folder import RunFolder
from runner.store.ledger import Ledger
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
_ROUNDS_TO_BLAME_NOISE = 8
_NOISY_SHARE = 0.25


def warnings_for(
    folder: RunFolder, ledger: Ledger, identities: Sequence[Identity | None], rows: list[Row]
) -> list[str]:
    builds = folder.manifest.builds
    warnings = _completeness(folder, ledger, rows)
    for head, identity in zip(builds[1:], identities[1:], strict=True):
        warnings += _between(builds[0], identities[0], head, identity, folder.manifest.options.device)
    warnings += patches.warnings(builds, identities)
    for build, identity in zip(builds, identities, strict=True):
        if identity and identity.debug:
            warnings.append(f"{build.name} is a debug build.")
    crowded = {(record.threads, len(record.identity.cpus)) for record in ledger.builds}
    for threads, cpus in sorted(pair for pair in crowded if pair[0] > pair[1] > 0):
        warnings.append(f"{threads} threads shared {count(cpus, 'CPU')}, so those times include waiting for one.")
    return warnings + _noise(rows, folder.manifest.options.threshold_percent)


def build_facts(config: str) -> dict[str, str]:
    found = {name: re.findall(pattern, config, re.MULTILINE) for name, pattern in _CONFIG_FACTS.items()}
    # A clang build also names the GCC that it poses as, first.
    return {name: matches[-1].strip() if matches else "none" for name, matches in found.items()}


def describe_differences(base: dict[str, str], head: dict[str, str]) -> str:
    return ", ".join(f"{name} {base[name]} → {head[name]}" for name in base if base[name] != head.get(name, base[name]))


def _between(
    base: Build, base_identity: Identity | None, head: Build, head_identity: Identity | None, device: str
) -> list[str]:
    def facts(build: Build, identity: Identity) -> dict[str, str]:
        return {
            **build_facts(identity.config),
            "debug build": "yes" if identity.debug else "no",
            "Python": identity.python,
            **{name: version for name, version in identity.packages.items() if name != "torchvision"},
            **({"CUDA": identity.gpu.get("cuda", "")} if device == "cuda" else {}),
            "backend": build.backend,
        }

    warnings = []
    if (
        base_identity
        and head_identity
        and (differences := describe_differences(facts(base, base_identity), facts(head, head_identity)))
    ):
        warnings.append(f"{base.name} and {head.name} also differ in: {differences}.")
    if pairs_a_wheel_with_source(base, head):
        warnings.append(WHEEL_AGAINST_SOURCE)
    return warnings


def _completeness(folder: RunFolder, ledger: Ledger, rows: list[Row]) -> list[str]:
    warnings = []
    if ledger.end is None:
        warnings.append("This report is partial: the run did not finish. `runner resume` finishes it.")
    elif ledger.end.reason == "budget":
        short = sum(row.verdict == "inconclusive" and len(row.samples) < _ROUNDS_TO_BLAME_NOISE for row in rows)
        if short:
            budget = duration(ledger.end.budget_seconds)
            warnings.append(f"The budget of {budget} left {count(short, 'row')} with too few rounds. Raise --budget.")
        if unseen := sum(ledger.cases[case.index].probes is None for case in folder.cases):
            warnings.append(f"{count(unseen, 'case')} never ran, and the outputs of those are unchecked.")
    if shard := folder.manifest.shard:
        warnings.append(f"This is shard {shard.index} of {shard.count}. `runner merge` joins the shards.")
    return warnings


def _noise(rows: list[Row], threshold_percent: float) -> list[str]:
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
        f"±{statistics.median(too_wide):.1%}. Quiet it, or raise --budget or --threshold."
    ]
