"""A run folder holds code, and says where to run it. So one from elsewhere goes on only if the user vouches for it."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from runner.environments import host
from runner.environments.backends import Backends
from runner.environments.choice import timing_runtime
from runner.errors import InputError
from runner.model.experiment import Experiment


def is_own(experiments: Sequence[Experiment], backends: Backends) -> bool:
    """Given a run and its parts. Earlier releases stored only the machine that measures."""
    measured_on = {experiment.machine.id for experiment in experiments if experiment.machine}
    if host.this_machine().id in {*measured_on, experiments[0].started_on}:
        return True
    first = experiments[0]
    is_on_an_engine = not first.started_on and any(own.machine and not own.machine.is_here for own in experiments)
    return is_on_an_engine and timing_runtime(backends, first.builds).machine().id in measured_on


def require_own(path: Path, experiments: Sequence[Experiment], backends: Backends) -> None:
    if not is_own(experiments, backends):
        cause = f"{path} was started on another machine, and going on would run its code and its builds here."
        raise InputError(cause, f"If you trust it: runner resume {shlex.quote(str(path))} --trust")
