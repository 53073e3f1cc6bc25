"""Starting and resuming a bisection, and its result in words."""

import json
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

from runner.builds import cuda
from runner.builds.catalog import Catalog
from runner.builds.resolve import check_requests, resolve
from runner.console import Show, notice
from runner.environments.backends import Backends
from runner.environments.choice import choose_backend
from runner.environments.provision import missing_keys, provision_all
from runner.errors import ExitCode, InputError, listing
from runner.leases import released_afterwards
from runner.model.build import Build
from runner.model.matrix import Case
from runner.store import withheld
from runner.store.folder import EXPERIMENT, RunFolder, refuse_occupied
from runner.workflows.bisect.bisector import Bisector
from runner.workflows.bisect.history import History
from runner.workflows.bisect.state import Bisection, read_bisection
from runner.workflows.bisect.trials import Trials, for_bisecting
from runner.workflows.origin import require_own
from runner.workflows.pinning import check_machine
from runner.workflows.programs import for_any_builds, listed
from runner.workflows.request import RunRequest
from runner.workflows.routes import settle_routes


def start_bisection(
    request: RunRequest, ends: tuple[str, str], keep_builds: bool, as_json: bool, show: Show
) -> ExitCode:
    if request.cases:
        _require_one_row(request.cases)
    wanted = [request.one_build(end) for end in ends]
    for end in wanted:
        if not end.spec.kind.can_be_bisected:
            raise InputError(f"{end.spec} has no place in torch's history.", "Give a release, a nightly or a commit.")
    check_requests(wanted)
    if request.out:
        refuse_occupied(request.out)
    check_machine(request, backend := choose_backend(backends := Backends(), request.backend, wanted, request.python))
    made: dict[str, tuple[str, ...]] = {}

    def resolved(refused_files: dict[str, str]) -> list[Build]:
        how = replace(for_bisecting(request.build_options), refused_files=refused_files)
        builds = resolve(wanted, request.catalog, how, backend.target)
        cuda.check_builds(builds, backend.target.gpu() if request.device == "cuda" else None)
        made.update({end.pinned_spec: tuple(missing_keys(end.recipe, backend)) for end in builds})
        return builds

    good, bad = resolved({})
    (history := History(request.catalog)).check_order(good.pinned_spec, bad.pinned_spec)
    history.comparable(good.pinned_spec, bad.pinned_spec)  # refuses before there is a folder
    template, out = request.experiment([good, bad]), request.out_folder("bisect")
    if not template.is_listed:
        with released_afterwards():
            template = template.replace(builds=settle_routes(resolved, backend))
            environments = provision_all(template.builds, backends, out / "logs")
            template = for_any_builds(listed(template, environments, backends, out))
        _require_one_row(template.cases)
    state = Bisection(
        good=good.pinned_spec,
        bad=bad.pinned_spec,
        template=template,
        made=made,
        backend=backend.name,
        may_build_commits=backend.is_isolated or request.backend == backend.name,
        requires=request.build_options.requires or (),
        python=request.python,
        from_source=request.from_source,
        keep_builds=keep_builds,
        as_json=as_json,
    )
    return _finish(out, state, backends, request.catalog, show)


def _require_one_row(cases: list[Case]) -> None:
    rows = [f"{case.label} [{v.name}]" for case in cases for v in case.variants if not v.reference]
    if len(rows) != 1:
        cause = f"A bisection follows one row, and {len(rows)} are chosen: {listing(rows, 3)}"
        raise InputError(cause, "Choose one with --only.")


def resume_bisection(path: Path, is_trusted: bool, show: Show) -> ExitCode:
    state = read_bisection(path)
    steps = (RunFolder.open(file).experiment for file in path.glob(f"steps/*/{EXPERIMENT}"))
    if not is_trusted:
        require_own(path, [state.template, *steps], Backends())
    state = state.replace(template=withheld.restored(state.template))
    return _finish(path, state, Backends(), Catalog(state.template.options.device, state.template.options.cuda), show)


def _finish(path: Path, state: Bisection, backends: Backends, catalog: Catalog, show: Show) -> ExitCode:
    (trials := Trials(path, state, backends, catalog)).save()
    try:
        result = Bisector(trials, History(catalog)).run()
    except BaseException:
        notice(f"To go on from here: runner resume {shlex.quote(str(path))}")
        raise
    show(json.dumps(result, indent=1) if state.as_json else _in_words(result))
    if result["ends"]["verdict"] == "failed":
        return ExitCode.CASE_FAILED
    return ExitCode.NOT_MEASURED if result["ends"]["speedup"] is None else ExitCode.DONE


def _in_words(result: dict[str, Any]) -> str:
    if result["ends"]["verdict"] == "failed":
        return f"The case fails at an end, so it cannot be bisected: {result['ends']['error']}"
    if result["first_bad"] is None:
        clearly = "" if result["ends"]["verdict"] == "same" else " clearly"
        return "\n".join([f"The two ends do not differ{clearly}, so there is nothing to bisect.", *result["notes"]])
    final = result["final"]
    lines = [
        f"Last good: {result['last_good']}",
        f"First bad: {result['first_bad']}" + ", or a skipped build before it" * bool(result["skipped"]),
        f"Confirmed by a direct comparison: {final['verdict']}, {final['speedup']:.2f}×."
        if result["confirmed"]
        else "NOT confirmed.",
        *(f"  {note}" for note in result["notes"]),
        f"Finest level searched: {result['level']}.",
        *(f"  Not searched, {reason}" for reason in result["not_searched"]),
        *([f"Skipped between the two: {listing(result['skipped'])}"] if result["skipped"] else []),
        f"Commits: {result['range']}",
    ]
    return "\n".join(lines)
