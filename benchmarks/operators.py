"""For how many of OpInfo's operators `--op` makes a case that can be timed."""

import argparse
import contextlib
import tempfile
from pathlib import Path

from runner.console import notice
from runner.environments.backends import Backends
from runner.environments.provision import provision_all
from runner.measure.processes.launcher import open_launcher
from runner.measure.screen import Screen, for_screening
from runner.workflows.operators import samples_of, timeable
from runner.workflows.pinning import pinned_builds
from runner.workflows.request import RunRequest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", nargs="?", default="2.1.0")
    request = RunRequest.of({"build": parser.parse_args().build, "op": ("add",)})
    builds = pinned_builds(request, backends := Backends())
    with tempfile.TemporaryDirectory() as logs:
        environments, experiment = provision_all(builds, backends, Path(logs)), request.experiment(builds)
        with (
            open_launcher(for_screening(experiment, [1]), environments, backends, Path(logs)) as launcher,
            contextlib.closing(Screen(launcher)) as screen,
        ):
            (unknown,) = samples_of(launcher, ["no operator"])
            names, without = list(dict.fromkeys(unknown.known)), []
            for name, found in zip(names, list(samples_of(launcher, names)), strict=True):
                if not any(timeable(screen, samples, 1) for samples in found.samples):
                    without.append(name)
                    notice(f"No case for {name}")
    made = len(names) - len(without)
    print(f"{made} of {len(names)} operators ({made / len(names):.0%}) get a case. None for: {', '.join(without)}")


if __name__ == "__main__":
    main()
