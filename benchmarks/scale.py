"""Does the cost of a case stay flat from 1,000 to 10,000 cases? With real torch; takes about four minutes."""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from runner.errors import ExitCode
from runner.model.records import Blocks, EndRecord, VisitRecord
from runner.store import journal
from runner.store.folder import RunFolder

# Enough to set up and check most cases, which is where memory could pile up.
_BUDGET_SECONDS_PER_CASE = 0.04
_ROUNDS, _BLOCKS = 8, 18
_MATRIX = """
name: Scale
axes:
  a: {a}
  b: {b}
setup: |
  import os, resource
  x = torch.full((1 << 18,), float(a + b))  # 1 MiB
  with open(os.environ["PEAKS"], "a") as peaks:
      print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, file=peaks)
stmt: x[:8].sum()
"""
# The runner, which then says what it has used itself, without its workers.
_MEASURED_RUNNER = """
import atexit, json, resource, sys
from runner.cli.main import main
def report():
    usage = resource.getrusage(resource.RUSAGE_SELF)
    print(json.dumps([usage.ru_utime + usage.ru_stime, usage.ru_maxrss]))
atexit.register(report)
main()
"""


def _runner(*words: str) -> tuple[float, float]:
    """Its CPU seconds, and its peak memory in MiB."""
    result = subprocess.run([sys.executable, "-c", _MEASURED_RUNNER, *words], text=True, stdout=subprocess.PIPE)
    if result.returncode != ExitCode.NOT_MEASURED:  # the budget is not meant to reach every case
        result.check_returncode()
    seconds, kibibytes = json.loads(result.stdout.splitlines()[-1])
    return seconds, kibibytes / 1024


def _fill_rounds(folder: RunFolder) -> None:
    """Really timing them would take an hour, and the reports cost the same for any numbers."""
    generator = random.Random(0)
    with journal.appending(folder.journal) as store:
        for number in range(2, _ROUNDS + 2):
            for case in folder.experiment.cases:
                slowed = 1.2 if case.values["b"] < 10 else 1
                blocks = [
                    Blocks(
                        cell=cell,
                        calls=100,
                        nanoseconds=tuple(
                            round(generator.gauss(1e6, 1e4) * slowed**cell.build) for _ in range(_BLOCKS)
                        ),
                    )
                    for cell in folder.experiment.cells(case)
                ]
                store(
                    VisitRecord(case=case.position, case_id=case.id, round=number, at=0, seed=0, blocks=tuple(blocks))
                )
        store(EndRecord(reason="settled", budget_seconds=0))


def _measure(cases: int, spec: str, scratch: Path) -> tuple[str, ...]:
    matrix, out, peaks = (scratch / f"{cases}{ending}" for ending in (".yaml", "", ".peaks"))
    matrix.write_text(_MATRIX.format(a=list(range(cases // 100)), b=list(range(100))))
    options = [f"--matrix={matrix}", f"--out={out}", f"--env=PEAKS={peaks}", "--backend=local"]
    budget = f"--budget={cases * _BUDGET_SECONDS_PER_CASE:g}"
    seconds, memory = _runner("ab", f"--base={spec}", f"--head={spec}", budget, *options)
    folder = RunFolder.open(out)
    _fill_rounds(folder)
    started = time.monotonic()
    _, report_memory = _runner("resume", str(out))  # of a finished run, it writes every report and pickle again
    return (
        f"{cases:,}",
        f"{seconds / cases * 1e3:.1f} ms",
        f"{memory:.0f} MiB",
        f"{max(map(int, peaks.read_text().split())) / 1024:.0f} MiB",
        f"{time.monotonic() - started:.1f} s, {report_memory:.0f} MiB",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", default="2.1.0")
    parser.add_argument("--cases", type=int, nargs="+", default=(1000, 10_000), help="multiples of 100")
    arguments = parser.parse_args()
    header = ("Cases", "Host CPU per case", "Host memory", "Worker memory", "All reports and pickles")
    with tempfile.TemporaryDirectory() as scratch:
        lines = [_measure(cases, arguments.build, Path(scratch)) for cases in arguments.cases]
    print(os.linesep.join(f"| {' | '.join(cells)} |" for cells in (header, ("---",) * len(header), *lines)))


if __name__ == "__main__":
    main()
