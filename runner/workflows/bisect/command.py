"""Starting and resuming a bisection, and its result in words."""

import json
import shlex
from pathlib import Path
from typing import Any

from runner.builds.catalog import Catalog
from runner.builds.resolve import check_requests, resolve
from runner.console import Show, notice
from runner.environments.backends import Backends
from runner.environments.choice import choose_backend
from runner.errors import ExitCode, InputError, RunnerError, listing
from runner.store.folder import refuse_occupied
from runner.workflows.bisect.bisector import Bisector, for_bisecting
from runner.workflows.bisect.history import History
from runner.workflows.bisect.state import Bisection, read_bisection
from runner.workflows.pinning import check_machine
from runner.workflows.request import RunRequest


def start_bisection(
    request: RunRequest, ends: tuple[str, str], keep_builds: bool, as_json: bool, show: Show
) -> ExitCode:
    rows = [f"{case.label} [{v.name}]" for case in request.cases for v in case.variants if not v.reference]
    if len(rows) != 1:
        cause = f"A bisection follows one row, and {len(rows)} are chosen: {listing(rows, 3)}"
        raise InputError(cause, "Choose one with --only.")
    wanted = [request.one_build(end) for end in ends]
    for end in wanted:
        if not end.spec.kind.can_be_bisected:
            raise InputError(f"{end.spec} has no place in torch's history.", "Give a release, a nightly or a commit.")
    check_requests(wanted)
    if request.out:
        refuse_occupied(request.out)
    check_machine(request, backend := choose_backend(backends := Backends(), request.backend, wanted, request.python))
    good, bad = resolve(wanted, request.catalog, for_bisecting(request.build_options), backend.target)
    History(request.catalog).check_order(good.pinned_spec, bad.pinned_spec)
    state = Bisection(
        good=good.pinned_spec,
        bad=bad.pinned_spec,
        template=request.experiment([good, bad]),
        backend=backend.name,
        may_build_commits=backend.is_isolated or request.backend == backend.name,
        requires=request.build_options.requires or (),
        python=request.python,
        from_source=request.from_source,
        keep_builds=keep_builds,
        as_json=as_json,
    )
    return _finish(request.out_folder("bisect"), state, backends, request.catalog, show)


def resume_bisection(path: Path, show: Show) -> ExitCode:
    state = read_bisection(path)
    return _finish(path, state, Backends(), Catalog(state.template.options.device, state.template.options.cuda), show)


def _finish(path: Path, state: Bisection, backends: Backends, catalog: Catalog, show: Show) -> ExitCode:
    (bisector := Bisector(path, state, backends, catalog)).save()
    try:
        result = bisector.run()
    except (KeyboardInterrupt, RunnerError, OSError):
        notice(f"To go on from here: runner resume {shlex.quote(str(path))}")
        raise
    show(json.dumps(result, indent=1) if state.as_json else _in_words(result))
    return ExitCode.CASE_FAILED if result["ends"]["verdict"] == "failed" else ExitCode.DONE


def _in_words(result: dict[str, Any]) -> str:
    if result["ends"]["verdict"] == "failed":
        return f"The case fails at an end, so it cannot be bisected: {result['ends']['error']}"
    if result["ends"]["verdict"] == "same":
        return "The two ends do not differ, so there is nothing to bisect."
    if result["first_bad"] is None:
        return "The two ends do not differ clearly, so there is nothing to bisect. Try a larger --budget."
    final = result["final"]
    direct = f"{final['verdict']}, {final['speedup']:.2f}×" if final["speedup"] else final["verdict"]
    lines = [
        f"Last good: {result['last_good']}",
        f"First bad: {result['first_bad']}",
        f"Confirmed by a direct comparison: {direct}."
        if result["confirmed"]
        else f"NOT confirmed: a direct comparison gives {direct}. The change may be spread over several builds.",
        f"Finest level searched: {result['level']}.",
        *(f"  Not searched, {reason}" for reason in result["not_searched"]),
        *([f"Skipped between the two: {listing(result['skipped'])}"] if result["skipped"] else []),
        f"Commits: {result['range']}",
    ]
    return "\n".join(lines)
