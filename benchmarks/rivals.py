"""The same cases through Timer, asv and pyperf: one side and then the other, judged by each tool's own rule."""

import json
import os
import re
import subprocess
import textwrap
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.workload import CALLS_VARIABLE, SLOWED_CALLS, USUAL_CALLS, setup_of
from runner.model.matrix import Case

SIDES = {"base": USUAL_CALLS, "again": USUAL_CALLS, "slowed": SLOWED_CALLS}


@dataclass(frozen=True)
class Outcome:
    """Of one comparison: its wall time, and each case's speed-up and verdict."""

    seconds: float
    speedups: list[float]
    verdicts: list[str]


def _run(command: list[str], folder: Path, calls: str = USUAL_CALLS) -> str:
    env = {**os.environ, CALLS_VARIABLE: calls, "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
    cpu = max(os.sched_getaffinity(0))
    pinned = ["taskset", "--cpu-list", str(cpu), *command]
    return subprocess.run(pinned, cwd=folder, env=env, check=True, stdout=subprocess.PIPE, text=True).stdout


def _against_base(
    measure: Callable[[str], None], compare: Callable[[str], list[tuple[float, str]]]
) -> dict[str, Outcome]:
    seconds = {}
    for side in SIDES:
        started = time.monotonic()
        measure(side)
        seconds[side] = time.monotonic() - started
    outcomes = {}
    for side in ("again", "slowed"):
        rows = compare(side)
        outcomes[side] = Outcome(seconds["base"] + seconds[side], [row[0] for row in rows], [row[1] for row in rows])
    return outcomes


def _direction(speedup: float, is_flagged: bool) -> str:
    return "none" if not is_flagged else "faster" if speedup > 1 else "slower"


def timer(python: str, cases: list[Case], folder: Path, seconds: float) -> dict[str, Outcome]:
    """`seconds` is for both sides together. Timer has no verdict, so a change of over 3% counts as one."""
    script = (
        "import json, sys\nfrom torch.utils.benchmark import Timer\n"
        "print([Timer(stmt, setup).blocked_autorange(min_run_time=float(sys.argv[2])).median"
        " for setup, stmt in json.loads(sys.argv[1])])"
    )
    code = json.dumps([(setup_of(case), case.variants[0].stmt) for case in cases])
    medians: dict[str, list[float]] = {}

    def measure(side: str) -> None:
        medians[side] = json.loads(
            _run([python, "-c", script, code, str(seconds / 2 / len(cases))], folder, SIDES[side])
        )

    def compare(side: str) -> list[tuple[float, str]]:
        speedups = [base / head for base, head in zip(medians["base"], medians[side], strict=True)]
        return [(speedup, _direction(speedup, max(speedup, 1 / speedup) > 1.03)) for speedup in speedups]

    return _against_base(measure, compare)


def pyperf(python: str, cases: list[Case], folder: Path) -> dict[str, Outcome]:
    """With --fast: ten processes a case, where the default is twenty."""

    def measure(side: str) -> None:
        for case in cases:
            options = [
                "--fast",
                "--quiet",
                "--copy-env",
                f"--name=case{case.position}",
                f"--output={side}{case.position}.json",
            ]
            _run(
                [python, "-m", "pyperf", "timeit", *options, "-s", setup_of(case), case.variants[0].stmt],
                folder,
                SIDES[side],
            )

    def compare(side: str) -> list[tuple[float, str]]:
        rows = []
        for case in cases:
            files = [f"{name}{case.position}.json" for name in ("base", side)]
            script = "import sys, pyperf; a, b = map(pyperf.Benchmark.load, sys.argv[1:]); print(a.mean() / b.mean())"
            speedup = float(_run([python, "-c", script, *files], folder))
            verdict = _run([python, "-m", "pyperf", "compare_to", *files], folder)
            rows.append((speedup, _direction(speedup, "not significant" not in verdict.lower())))
        return rows

    return _against_base(measure, compare)


def asv(python: str, cases: list[Case], folder: Path) -> dict[str, Outcome]:
    """With its defaults, in an existing environment, but with --factor 1.03 to match the runner's threshold."""
    (folder / "suite").mkdir()
    (folder / "suite/__init__.py").touch()
    for case in cases:
        body = textwrap.indent(case.variants[0].stmt, "    ")
        (folder / f"suite/case{case.position}.py").write_text(f"{setup_of(case)}\ndef time_call():\n{body}\n")
    config = {"version": 1, "project": "calibration", "repo": ".", "benchmark_dir": "suite", "branches": ["main"]}
    (folder / "asv.conf.json").write_text(json.dumps({**config, "environment_type": "existing"}))
    git = ["git", "-c", "user.name=calibration", "-c", "user.email=calibration@example.invalid"]
    _run([*git, "init", "--quiet", "--initial-branch=main"], folder)
    commits = {}
    for side in SIDES:
        _run([*git, "commit", "--quiet", "--allow-empty", "-m", side], folder)
        commits[side] = _run([*git, "rev-parse", "HEAD"], folder).strip()
    command = ["env", f"HOME={folder}", python, "-m", "asv"]
    _run([*command, "machine", "--yes"], folder)

    def measure(side: str) -> None:
        options = [f"--environment=existing:{python}", f"--set-commit-hash={commits[side]}", "--record-samples"]
        _run([*command, "run", *options], folder, SIDES[side])

    def medians(side: str) -> list[float]:
        results = json.loads(next(folder.glob(f"results/*/{commits[side][:8]}-*.json")).read_text())["results"]
        return [results[f"case{case.position}.time_call"][0][0] for case in cases]

    def compare(side: str) -> list[tuple[float, str]]:
        table = _run([*command, "compare", "--factor=1.03", commits["base"], commits[side]], folder)
        flagged = re.findall(r"^\|? *[-+] .*case(\d+)\.time_call", table, re.MULTILINE)
        speedups = [base / head for base, head in zip(medians("base"), medians(side), strict=True)]
        return [(s, _direction(s, str(case.position) in flagged)) for s, case in zip(speedups, cases, strict=True)]

    return _against_base(measure, compare)
