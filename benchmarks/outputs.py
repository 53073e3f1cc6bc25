"""The check of outputs and memory alone, without any timing: on matrices, or on all of OpInfo's operators."""

import argparse
import contextlib
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from runner.cases.calls.code import whole_code
from runner.cases.calls.matrix import matrix_of
from runner.environments.backends import Backends
from runner.environments.provision import provision_all
from runner.measure.first_pass import probe_case
from runner.measure.processes.launcher import Group, Restarted, WorkerLauncher, open_launcher
from runner.measure.processes.pool import CellFailure, WorkerSet
from runner.measure.screen import Screen, for_screening
from runner.model.call import Call
from runner.model.records import OutputCheck
from runner.workflows.operators import samples_of, timeable
from runner.workflows.pinning import pinned_builds
from runner.workflows.request import RunRequest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("base")
    parser.add_argument("head")
    parser.add_argument("matrices", nargs="*", help="without any, one case for each of OpInfo's operators")
    parser.add_argument("--planted", action="store_true", help="set HEAD in the head, which turns the faults on")
    parser.add_argument("--backend", default="local")
    given = parser.parse_args()
    sources = {"matrix": tuple(given.matrices)} if given.matrices else {"op": ("add",)}
    sides = {"base": given.base, "heads": (given.head,), "head_env": (("HEAD", "1"),) * given.planted}
    request = RunRequest.of({**sides, "backend": given.backend, **sources})
    builds, tally = pinned_builds(request, backends := Backends()), Counter[str]()
    with tempfile.TemporaryDirectory() as folder:
        environments, experiment = provision_all(builds, backends, logs := Path(folder)), request.experiment(builds)
        if not given.matrices:
            with open_launcher(for_screening(experiment, [1]), environments, backends, logs) as launcher:
                calls = dict(_calls_of_all_operators(launcher))
            experiment = experiment.replace(matrices=[matrix_of(calls, experiment.matrices[0], experiment.options)])
        with open_launcher(experiment, environments, backends, logs) as launcher:
            started = time.monotonic()
            for label, finding, note in _findings(launcher):
                tally[finding] += 1
                if given.planted or not finding.startswith("match"):
                    code = whole_code(calls[label], "cpu") if not given.matrices and finding == "differ" else ""
                    print(f"{finding}: {label}: {note[:300]}\n{code}".strip(), flush=True)
    print(f"{tally.total()} rows in {time.monotonic() - started:.0f} s: {dict(tally.most_common())}")


def _calls_of_all_operators(launcher: WorkerLauncher) -> Iterator[tuple[str, Call]]:
    with contextlib.closing(Screen(launcher)) as screen:
        (unknown,) = samples_of(launcher, ["no operator"])
        names = list(dict.fromkeys(unknown.known))
        for name, found in zip(names, list(samples_of(launcher, names)), strict=True):
            if call := next((call for samples in found.samples for call in timeable(screen, samples, 1)), None):
                yield name, call


def _findings(launcher: WorkerLauncher) -> Iterator[tuple[str, str, str]]:
    experiment = launcher.experiment
    for group in dict.fromkeys(map(Group.of, experiment.cases)):
        with contextlib.closing(WorkerSet(launcher, group)) as workers:
            for case in (case for case in experiment.cases if Group.of(case) == group):
                try:
                    checks = probe_case(workers, case, experiment.cells(case)).outputs
                except (CellFailure, Restarted) as failure:
                    yield case.label, "failed", str(failure)
                    continue
                for check in (check for check in checks if check.base.build != check.head.build):
                    variant = f" [{check.head.variant}]" * (len(case.variants) > 1)
                    yield case.label + variant, *_finding(check)


def _finding(check: OutputCheck) -> tuple[str, str]:
    """The worst, and its note."""
    if check.result == "differ":
        return "differ", check.note
    if check.accuracy and check.is_less_accurate:
        return "less accurate", f"{check.accuracy.base_error:.2g} against {check.accuracy.head_error:.2g}"
    for verdict in ("more", "less"):
        for name, figure in (("peak", check.peak), ("growth", check.growth)):
            if figure and figure.verdict == verdict:
                return f"{verdict} memory", f"{name} {figure.base:,} against {figure.head:,} bytes"
    return check.result + " bit for bit" * check.is_exact, check.note


if __name__ == "__main__":
    main()
