"""`bisect.json`: all that a bisection needs to go on."""

from pathlib import Path

from runner.model.experiment import Experiment
from runner.model.frozen import Frozen
from runner.store.choices import needs_newest_format
from runner.store.folder import BISECTION
from runner.store.migration import upgrade_experiment
from runner.store.versioned import dump_versioned, read_versioned
from runner.workflows.bisect.search import Finding


class Step(Frozen):
    build: str
    finding: Finding
    reason: str
    # The build that it was measured against. Empty means the good end.
    against: str = ""


class Bisection(Frozen):
    # 3 only where the template has what an earlier release would leave out without a word.
    format: int = 3
    good: str
    bad: str
    # The matrix and options of every step. Its builds are the two ends as first pinned.
    template: Experiment
    backend: str
    # Whether commits may be built: on the host they need --backend local.
    may_build_commits: bool
    requires: tuple[str, ...]
    python: str
    from_source: bool
    keep_builds: bool
    as_json: bool
    steps: tuple[Step, ...] = ()
    # Each level's candidates between two builds as first listed, so that a resumed search takes the same path.
    candidates: dict[str, tuple[str, ...]] = {}
    # Builds that were not in the cache before, and are removed once the search has passed them.
    made: dict[str, tuple[str, ...]] = {}


def dump_bisection(state: Bisection) -> bytes:
    return dump_versioned(state if needs_newest_format(state.template) else state.replace(format=2))


def read_bisection(folder: Path) -> Bisection:
    path = folder / BISECTION
    return read_versioned(path, Bisection, lambda old: {**old, "template": upgrade_experiment(old["template"])})
