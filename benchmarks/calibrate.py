"""How fast and how right the verdicts are on this machine, with real torch. Takes up to 100 minutes.

Each run is kept in the output folder, so an interrupted calibration goes on where it stopped.
"""

import argparse
import contextlib
import dataclasses
import json
import math
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy
from uv import find_uv_bin

from benchmarks import plain_loop, rivals, workload
from runner.environments.host import usable_cpus
from runner.errors import ExitCode

ROOT = Path(__file__).resolve().parents[1]
RUNS_FOR_A_TIME = 3
# A buffer is used up by then, and a cache is full.
STEADY_AFTER_SECONDS = 2
BASE, HEAD = "2.0.1", "2.1.0"
RIVAL_TOOLS = ("asv==0.6.6", "pyperf")
BURSTS = """
import os, random, sys, time
os.sched_setaffinity(0, [int(sys.argv[1])])
while True:
    time.sleep(random.uniform(0.05, 1))
    end = time.monotonic() + random.uniform(0.02, 0.5)
    while time.monotonic() < end:
        pass
"""
Rows = list[dict[str, Any]]


class Run(NamedTuple):
    rows: Rows
    # Of the measuring, and of the whole command.
    seconds: float
    command_seconds: float


class Calibration:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self._folder: Path = arguments.out.resolve()
        self._backend: str = arguments.backend
        self._repeats: int = arguments.repeats
        self._host_python: str = arguments.host_python
        self._earlier: Path | None = arguments.earlier
        self._script: Path | None = arguments.script and arguments.script.resolve()
        self._repeated = str(workload.write_repeated_matrix(self._folder))

    def _ab(self, name: str, base: str, head: str, matrix: str, *options: str, only: tuple[str, ...] = ()) -> Run:
        filters = [f"--only={text}" for text in only]
        return self._run(name, [f"--base={base}", f"--head={head}", f"--matrix={matrix}", *filters, *options])

    def _run(self, name: str, words: list[str], checkout: Path = ROOT) -> Run:
        folder, duration = self._folder / name, self._folder / f"{name}.seconds"
        if not duration.exists():
            shutil.rmtree(folder, ignore_errors=True)
            command = [sys.executable, "-m", "runner", "ab", f"--backend={self._backend}", f"--out={folder}", *words]
            started = time.monotonic()
            done = subprocess.run(command, cwd=checkout, stdout=sys.stderr)
            if done.returncode != ExitCode.NOT_MEASURED:  # a row that is left open is counted as such
                done.check_returncode()
            duration.write_text(str(time.monotonic() - started))
        report = json.loads((folder / "report.json").read_text())
        rows = [row for row in report["rows"] if row["verdict"] != "reference"]
        return Run(rows, report["measure_seconds"], float(duration.read_text()))

    def _planted(self, name: str, head_calls: str, only: tuple[str, ...]) -> Run:
        variable = workload.CALLS_VARIABLE
        env = [f"--base-env={variable}={workload.USUAL_CALLS}", f"--head-env={variable}={head_calls}"]
        return self._ab(name, HEAD, HEAD, self._repeated, *env, only=only)

    def speed(self) -> Iterator[tuple[str, ...]]:
        releases = [f"--base={BASE}", f"--head={HEAD}", "--matrix=interp"]
        clear = [f"--only={text}" for text in workload.CLEAR_CASE]
        yield self._waited("One clear case", "one-case", releases + clear)
        if self._script:
            words = [f"--base={HEAD}", f"--head={HEAD}", f"--script={self._script}"]
            yield self._waited(f"`{self._script.name}`, A/A", "script", words)
        yield self._waited(f"`interp`, {BASE} against {HEAD}", "releases", releases)

    def _waited(self, title: str, name: str, words: list[str]) -> tuple[str, ...]:
        """The checkouts alternate, since the machine's speed drifts."""
        checkouts = {"now": ROOT, **({"earlier": self._earlier} if self._earlier else {})}
        runs: dict[str, list[Run]] = {when: [] for when in checkouts}
        for number in range(RUNS_FOR_A_TIME):
            for when, checkout in checkouts.items():
                runs[when].append(self._run(f"{name}-{when}-{number}", words, checkout))
        figures = []
        for when, own in runs.items():
            seconds = statistics.median(run.command_seconds for run in own)
            unsure = statistics.median(sum(row["verdict"] == "inconclusive" for row in run.rows) for run in own)
            figures.append(f"{when} {seconds:.1f} s, with {unsure} inconclusive")
        return f"{title}: from the command to its end", "", "; ".join(figures)

    def long(self) -> Iterator[tuple[str, ...]]:
        runs = self._long_calls("long-slowed", workload.SLOWED_LONG_CALLS)
        found = sum(run.rows[0]["verdict"] == "slower" and run.command_seconds <= 60 for run in runs)
        seconds = statistics.median(run.command_seconds for run in runs)
        yield (
            "2% more work in a long call: slower within 60 s",
            "9 in 10",
            f"{found} of {len(runs)}, in {seconds:.0f} s",
        )
        yield from _errors("A/A of a long call", self._long_calls("long-identical", workload.LONG_CALLS))

    def _long_calls(self, name: str, head_calls: str) -> list[Run]:
        matrix, variable = str(workload.write_long_matrix(self._folder)), workload.CALLS_VARIABLE
        options = "--threshold=1", f"--base-env={variable}={workload.LONG_CALLS}", f"--head-env={variable}={head_calls}"
        return [self._ab(f"{name}-{number}", HEAD, HEAD, matrix, *options) for number in range(self._repeats)]

    def costs(self) -> Iterator[tuple[str, ...]]:
        python = self._python()
        for name in workload.HIDDEN_COSTS:
            matrix = ROOT / f"tests/data/faults/{name}.yaml"
            rows = self._ab(f"costs-{name}", HEAD, HEAD, str(matrix), "--head-env=HEAD=1").rows
            for case, row in zip(workload.cases_in(matrix), rows, strict=True):
                code = workload.setup_of(case), case.matrix.variants[0].stmt
                loops = [plain_loop.speedup(python, *code, STEADY_AFTER_SECONDS) for _ in range(RUNS_FOR_A_TIME)]
                title = f"`{name}` {row['label']}: the speed-up against a plain loop's"
                yield title, "within 25%", f"{row['speedup']:.2f}× against {statistics.median(loops):.2f}×"

    def jobs(self) -> Iterator[tuple[str, ...]]:
        """With one budget, so that both take as many samples."""
        one, two = (self._ab(f"jobs-{n}", HEAD, HEAD, "interp", f"--jobs={n}", "--budget=80") for n in (1, 2))
        yield (
            "A/A with `--jobs 2` against `--jobs 1`",
            "1.5× sooner",
            f"{one.seconds / two.seconds:.2f}× sooner ({two.seconds:.0f} s against {one.seconds:.0f} s)",
        )
        same = [sum(row["verdict"] == "same" for row in run.rows) for run in (two, one)]
        yield (
            "In the run with two jobs, false verdicts",
            "none",
            f"{sum(map(_is_changed, two.rows))} of {len(two.rows)}; {same[0]} same, against {same[1]} with one job",
        )

    def planted(self) -> Iterator[tuple[str, ...]]:
        rows = self._planted("planted", workload.SLOWED_CALLS, workload.SHORT_CASES).rows
        yield "A planted 5% slowdown: rows called slower", "90%", _share(rows, lambda row: row["verdict"] == "slower")

    def bursts(self) -> Iterator[tuple[str, ...]]:
        cpu = str(usable_cpus()[-1])
        with _bursts_on(cpu):
            rows, *_ = self._ab(
                "bursts", HEAD, HEAD, "interp", "--cpus", cpu, "--budget=100", only=workload.SHORT_CASES
            )
        unsure = sum(row["verdict"] == "inconclusive" for row in rows)
        yield (
            "A/A beside bursts of load: false verdicts",
            "none",
            f"{sum(map(_is_changed, rows))} of {len(rows)}; {unsure} inconclusive",
        )

    def tiny(self) -> Iterator[tuple[str, ...]]:
        """A bias that lasts for a whole run, as that of the code's pages would, shows most in the shortest calls."""
        matrix = str(workload.write_tiny_matrix(self._folder))
        runs = [self._ab(f"tiny-{number}", HEAD, HEAD, matrix) for number in range(self._repeats)]
        yield from _errors("A/A of calls of microseconds", runs)

    def container(self) -> Iterator[tuple[str, ...]]:
        if self._backend == "docker":
            rows, *_ = self._ab(
                "container", f"python:{self._python()}", HEAD, "interp", "--budget=50", only=workload.SHORT_CASES
            )
            ratio = statistics.geometric_mean(1 / row["speedup"] for row in rows)
            yield (
                "Time per call in a container against the host",
                "within 2%",
                f"{ratio - 1:+.1%} over {len(rows)} rows",
            )

    def identical(self) -> Iterator[tuple[str, ...]]:
        runs = [self._ab(f"identical-{number}", HEAD, HEAD, "interp") for number in range(self._repeats)]
        rows = [row for run in runs for row in run.rows]
        median, tail = numpy.percentile([abs(row["speedup"] - 1) for row in rows], [50, 95])
        yield from _errors("A/A", runs)
        yield "A/A: distance of the speed-up from 1", "median 0.7%, 95th percentile 2%", f"{median:.2%}, {tail:.2%}"
        yield "A/A: rows called same", "90%", _share(rows, lambda row: row["verdict"] == "same")
        yield "A/A: time to measure", "", f"median {statistics.median(run.seconds for run in runs):.0f} s"

    def rivals(self) -> Iterator[tuple[str, ...]]:
        own = {}
        for side in ("again", "slowed"):
            rows, seconds, *_ = self._planted(f"shared-{side}", rivals.SIDES[side], workload.SHARED_CASES)
            own[side] = rivals.Outcome(seconds, [row["speedup"] for row in rows], [row["verdict"] for row in rows])
        yield _rival_line("runner", own)
        cases, python = workload.cases_in(Path(self._repeated), workload.SHARED_CASES), self._python()
        equal_time = statistics.mean(outcome.seconds for outcome in own.values())
        tools: dict[str, Callable[[Path], dict[str, rivals.Outcome]]] = {
            "Timer": lambda folder: rivals.timer(python, cases, folder, equal_time),
            "asv": lambda folder: rivals.asv(self._with_rival_tools(python), cases, folder),
            "pyperf": lambda folder: rivals.pyperf(self._with_rival_tools(python), cases, folder),
        }
        for name, run in tools.items():
            kept = self._folder / name / "outcomes.json"
            if not kept.exists():
                shutil.rmtree(kept.parent, ignore_errors=True)
                kept.parent.mkdir()
                kept.write_text(json.dumps(run(kept.parent), default=dataclasses.asdict))
            yield _rival_line(
                name, {side: rivals.Outcome(**fields) for side, fields in json.loads(kept.read_text()).items()}
            )

    def _python(self) -> str:
        command = [sys.executable, "-m", "runner", "build", HEAD, "--backend=local", "--matrix=interp", "--json"]
        return self._host_python or str(json.loads(subprocess.check_output(command))["environment"])

    def _with_rival_tools(self, python: str) -> str:
        """An environment of its own that sees the build's packages, so that the build stays as it is."""
        venv, uv = self._folder / "rival-tools", find_uv_bin()
        if not venv.exists():
            subprocess.run([uv, "venv", "--quiet", "--python", python, venv], check=True)
            packages = (*RIVAL_TOOLS, "setuptools<70")
            subprocess.run(
                [uv, "pip", "install", "--quiet", "--compile-bytecode", "--python", venv, *packages], check=True
            )
            site = next(Path(python).parents[1].glob("lib/*/site-packages"))
            (next(venv.glob("lib/*/site-packages")) / "build.pth").write_text(f"{site}\n")
        return str(venv / "bin/python")


@contextlib.contextmanager
def _bursts_on(cpu: str) -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", BURSTS, cpu]) as loader:
        try:
            yield
        finally:
            loader.kill()


def _is_changed(row: dict[str, Any]) -> bool:
    return row["verdict"] in ("faster", "slower")


def _errors(title: str, runs: list[Run]) -> Iterator[tuple[str, ...]]:
    rows = [row for run in runs for row in run.rows]
    wrong = sum(any(map(_is_changed, run.rows)) for run in runs)
    yield f"{title}: runs with any faster or slower", "at most 1 in 10", f"{wrong} of {len(runs)}"
    yield f"{title}: intervals that contain 1", "93%", _share(rows, lambda row: row["low"] <= 1 <= row["high"])


def _share(rows: Rows, holds: Callable[[dict[str, Any]], bool]) -> str:
    number = sum(map(holds, rows))
    return f"{number / len(rows):.0%} ({number} of {len(rows)})"


def _rival_line(name: str, outcomes: dict[str, rivals.Outcome]) -> tuple[str, ...]:
    again, slowed = outcomes["again"], outcomes["slowed"]
    truth = int(workload.USUAL_CALLS) / int(workload.SLOWED_CALLS)
    errors = [abs(math.log(speedup)) for speedup in (*again.speedups, *(s / truth for s in slowed.speedups))]
    false_verdicts = sum(v in ("faster", "slower") for v in again.verdicts) + slowed.verdicts.count("faster")
    return (
        name,
        f"{(again.seconds + slowed.seconds) / 2:.0f} s",
        f"{statistics.median(errors):.1%}, {max(errors):.1%}",
        f"{false_verdicts} of {len(errors)}",
        f"{slowed.verdicts.count('slower')} of {len(slowed.verdicts)}",
    )


def _table(header: tuple[str, ...], lines: list[tuple[str, ...]]) -> str:
    return "".join(f"| {' | '.join(cells)} |\n" for cells in (header, ("---",) * len(header), *lines)) if lines else ""


def main() -> None:
    parts = ("speed", "identical", "planted", "long", "costs", "jobs", "bursts", "tiny", "container", "rivals")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("results/calibration"))
    parser.add_argument("--backend", choices=("docker", "local"), default="docker")
    parser.add_argument("--repeats", type=int, default=10, help="how many A/A runs")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument(
        "--host-python", default="", help=f"a venv's Python with torch {HEAD}, best of the image's own Python"
    )
    parser.add_argument("--earlier", type=Path, help="a checkout of the runner whose times to give beside these")
    parser.add_argument("--script", type=Path, help="a benchmark script whose wait to give too")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    calibration = Calibration(arguments)
    lines = {part: list(getattr(calibration, part)()) for part in arguments.parts}
    rival_lines = lines.pop("rivals", [])
    print(_table(("", "Target", "Measured"), [line for part in lines.values() for line in part]))
    print(_table(("Tool", "Time", "Error: median, largest", "False verdicts", "5% slowdowns found"), rival_lines))


if __name__ == "__main__":
    main()
