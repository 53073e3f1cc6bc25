"""`bisect.json`: all that a bisection needs to go on."""

from pathlib import Path
from typing import Any

from runner.model.experiment import Experiment
from runner.model.frozen import Frozen
from runner.model.withholding import withheld_in
from runner.store import withheld
from runner.store.choices import needs_format_4
from runner.store.folder import BISECTION
from runner.store.migration import upgrade_experiment
from runner.store.versioned import dump_versioned, read_versioned
from runner.workflows.bisect.search import Finding

_FORMAT_WITH_REFERENCES = 4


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
    if withheld_in(state.template):
        return dump_versioned(
            state.replace(template=withheld.concealed(state.template), format=_FORMAT_WITH_REFERENCES)
        )
    return dump_versioned(state if needs_format_4(state.template) else state.replace(format=2))


def read_bisection(folder: Path) -> Bisection:
    def upgrade(old: dict[str, Any]) -> dict[str, Any]:
        return {**old, "template": upgrade_experiment(old["template"])}

    return read_versioned(folder / BISECTION, Bisection, upgrade, _FORMAT_WITH_REFERENCES)
