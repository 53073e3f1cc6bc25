"""How many cases are measured at a time, and how a round's cases are dealt out to those lanes."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from runner.measure.cpus import cores_of
from runner.model.experiment import Experiment, Machine
from runner.model.matrix import COMPILER

_REACHES_OUTSIDE = re.compile(
    r"(open|save\w*|dump|write\w*|(to|from)_?file|memmap|connect|export)\(|socket|distributed|subprocess|shutil"
    r"""|["'](\.\.|~)?/|tempfile|expanduser|home\(|shared_memory|download|hub\b"""
)
# Unasked, a run leaves three quarters of the cores idle, so that its jobs do not crowd the memory and the last cache.
_CORES_PER_DEFAULT_JOB, _MOST_DEFAULT_JOBS = 4, 4
_MEMORY_PER_DEFAULT_JOB = 8 << 30
# For fewer, another set of processes costs more than it saves.
CASES_PER_LANE = 12


class Shift(NamedTuple):
    """What one lane does with one set of processes."""

    # Counted from the first round that runs at this time.
    round: int
    positions: Sequence[int]


def jobs_for(experiment: Experiment, machine: Machine) -> int:
    options, cases = experiment.options, experiment.cases
    if options.jobs or options.cpus or not (machine.is_here and may_share_the_machine(experiment)):
        return options.jobs or 1
    # A case with several threads may be meant to use all of the memory's bandwidth.
    if any(case.threads > 1 for case in cases):
        return 1
    limits = len(cores_of(machine)) // _CORES_PER_DEFAULT_JOB, machine.memory_bytes // _MEMORY_PER_DEFAULT_JOB
    return max(1, min(*limits, len(cases) // CASES_PER_LANE, _MOST_DEFAULT_JOBS))


def may_share_the_machine(experiment: Experiment) -> bool:
    """Without being asked to. Two cases could meet in a file or a port, and a compile takes much memory."""
    matrices = experiment.matrices
    if experiment.options.device != "cpu" or any(m.program or any(v.once for v in m.variants) for m in matrices):
        return False
    code = [text for m in matrices for v in m.variants for text in (m.setup, v.setup, v.stmt, v.check)]
    code += [content.decode(errors="replace") for m in matrices for n, content in m.files.items() if n.endswith(".py")]
    code += [repr((matrix.axes, matrix.env)) for matrix in matrices]
    is_compiled = any(COMPILER in variant.requires for matrix in matrices for variant in matrix.variants)
    return not (is_compiled or _REACHES_OUTSIDE.search("\n".join(code)))


def rounds_at_a_time(cases: int, lanes: int) -> int:
    """Two lanes that share a round need twice its processes. Two that take a round each need no more than one would.

    No more than two, since rounds at one time meet the same load, and verdicts need even numbers of them.
    """
    return 2 if lanes > 1 and cases >= CASES_PER_LANE else 1


def shifts_for(seconds: Sequence[float], lanes: int, rounds: int) -> list[Shift]:
    """Every round gets every case, in parts of about equal length."""
    shifts = []
    for number in range(rounds):
        parts: list[list[int]] = [[] for _ in range(min(math.ceil((lanes - number) / rounds), len(seconds)))]
        lengths = [0.0] * len(parts)
        for position in sorted(range(len(seconds)), key=lambda position: -seconds[position]):
            shortest = lengths.index(min(lengths))
            parts[shortest].append(position)
            lengths[shortest] += seconds[position]
        shifts += [Shift(number, sorted(part)) for part in parts]
    return shifts
