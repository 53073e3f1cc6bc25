"""A quick look at one call in both builds. It only names suspects: its parents are the same for every look."""

import contextlib
import math
import random
import re
from collections.abc import Sequence
from typing import NamedTuple

from runner.analysis.verdict import Turns, round_value
from runner.cases.calls.matrix import FILE, MEMORY_LIMIT, STATEMENT, case_for
from runner.environments.replies import Calibration, Done, Timing
from runner.measure.checks.check import CaseCheck
from runner.measure.checks.memory import MemoryCheck
from runner.measure.checks.outcome import Outcome
from runner.measure.checks.results import Result, ResultReader
from runner.measure.processes.launcher import Group, Restarted, WorkerLauncher
from runner.measure.processes.pool import CellFailure, WorkerSet
from runner.measure.timing.plan import HOSTS_BLOCK_SECONDS
from runner.measure.timing.turns import TurnTaker
from runner.measure.timing.visit import padding
from runner.model.call import Call
from runner.model.experiment import Experiment
from runner.model.matrix import SOLE_VARIANT, Case, ListedCase, Matrix, Variant
from runner.model.records import Cell, OutputCheck
from runner.model.search import FINDINGS, Fate, Symptom
from runner.worker import requests

BASE, HEAD = CELLS = Cell(0, SOLE_VARIANT), Cell(1, SOLE_VARIANT)
CRASH = re.compile(r"crashed with|the process exited|killed by")
PAST_A_BOUND = re.compile(r"timed out|out of memory|allocate memory|Unable to allocate|bad_alloc")
# The cycles of a first and a second timing, and the seconds of a side's blocks after which fewer must do.
_CYCLES, _FEWEST_CYCLES, _SECONDS_FOR_BLOCKS = (5, 12), 2, 0.03
# A first timing that shows this share of the threshold earns a second one.
SHARE_TO_LOOK_AGAIN = 0.6
# An error as large as the inputs is as bad as any, such as another shape or a NaN.
_GROSS = 1.0
# One request may take this long, or so many times the slowest given call.
_SECONDS_TO_ANSWER, _FACTOR_TO_ANSWER = 15, 50
# A few copies of a larger output reach the memory limit, and chance would then decide which side fails.
_MOST_OUTPUT_ELEMENTS = 2**26
_SCRIBBLES = (0x55, 0xAA, 0x3C)


class Look(NamedTuple):
    fate: Fate
    # How bad each is: the logarithm of a slowdown, an error as a share of the inputs' range, or a factor.
    symptoms: dict[Symptom, float] = {}
    # The head's failure.
    cause: str = ""
    # Of the base's result.
    digest: str = ""
    seconds: float = 0
    # The logarithm of the head's time over the base's, also within the threshold.
    slowdown: float = 0


def for_screening(given: Experiment, threads: Sequence[int], slowest_call: float = 0) -> Experiment:
    """Its cases only stand for the thread counts. A tolerance or a variable holds if all given matrices agree on it."""
    first, *others = given.matrices
    matrix = Matrix(
        name=FINDINGS,
        arguments=("--matrix", FILE),
        file=FILE,
        env={name: value for name, value in first.env.items() if all(m.env.get(name) == value for m in others)},
        tolerance={n: own for n, own in first.tolerance.items() if all(m.tolerance.get(n) == own for m in others)},
        setup=MEMORY_LIMIT if given.options.device == "cpu" else "",
        variants=(Variant(stmt=STATEMENT),),
        cases=tuple(ListedCase(id=str(n), values={}, threads=n, label="", variants=(SOLE_VARIANT,)) for n in threads),
    )
    timeout = min(given.options.timeout_seconds, max(_SECONDS_TO_ANSWER, _FACTOR_TO_ANSWER * slowest_call))
    options = given.options.replace(only=(), overrides=(), threads=(), timeout_seconds=timeout)
    return given.replace(matrices=[matrix], options=options)


class Screen:
    """The launcher's experiment is one from `for_screening`."""

    def __init__(self, launcher: WorkerLauncher) -> None:
        self._launcher, self._sets, self._random = launcher, dict[int, WorkerSet](), random.Random()
        self._threshold = math.log1p(launcher.options.threshold_percent / 100)

    def close(self) -> None:
        """The next look starts fresh processes."""
        while self._sets:
            self._sets.popitem()[1].close()

    def accepts(self, call: Call) -> bool:
        """Whether the base can run it."""
        return self.output_elements(call) is not None

    def output_elements(self, call: Call) -> int | None:
        """On the base. None if it fails there."""
        while True:
            with contextlib.suppress(Restarted):
                result = self._first_result(*self._begin(call, [BASE]), BASE)
                return None if isinstance(result, str) else _elements(result)

    def look(self, call: Call) -> Look:
        while True:
            try:
                with contextlib.suppress(Restarted):
                    return self._look(call, *self._begin(call, CELLS))
            except CellFailure as failure:  # in a later call than the first
                return _failure(*((failure.cause, "") if failure.cell == BASE else ("", failure.cause)))

    def goes_wrong(self, call: Call, seed: int) -> bool:
        """Whether the head fails or gives another result, with the inputs' values drawn from this seed."""
        with contextlib.suppress(Restarted, CellFailure):
            workers, case = self._begin(call, CELLS)
            base, head = (self._first_result(workers, case, cell, seed) for cell in CELLS)
            if isinstance(base, str) or isinstance(head, str):
                return not isinstance(base, str)
            check = CaseCheck(ResultReader(workers, case), {BASE: base, HEAD: head}, [CELLS], 0)
            check.look_again()
            return bool(_symptoms_of(call, check.outcome(CELLS)))
        return False

    def reads_unwritten(self, call: Call) -> bool:
        """Whether the base's result follows what is left in memory that nothing has written."""
        digests = set()
        with contextlib.suppress(Restarted, CellFailure):
            for byte in _SCRIBBLES:
                workers, case = self._begin(call, [BASE])
                workers.ask(BASE, requests.Scribble(byte), Done)
                result = self._first_result(workers, case, BASE)
                workers.ask(BASE, requests.Scribble(0), Done)
                digests |= set() if isinstance(result, str) else {_digest(result)}
        return len(digests) > 1

    def _begin(self, call: Call, cells: Sequence[Cell]) -> tuple[WorkerSet, Case]:
        case = case_for(call, self._launcher.experiment.matrices[0], self._launcher.options.device)
        if call.threads not in self._sets:
            self._sets[call.threads] = WorkerSet(self._launcher, Group.of(case))
        self._sets[call.threads].begin(case, cells)
        return self._sets[call.threads], case

    def _first_result(self, workers: WorkerSet, case: Case, cell: Cell, seed: int = 0) -> Result | str:
        """Or why there is none."""
        try:
            workers.prepare(case, cell, padding(self._random), seed=seed)
            return ResultReader(workers, case).call(cell, watches_memory=True)
        except CellFailure as failure:
            return failure.cause

    def _look(self, call: Call, workers: WorkerSet, case: Case) -> Look:
        base = self._first_result(workers, case, BASE)
        if isinstance(base, str) and (PAST_A_BOUND.search(base) or CRASH.match(base)):
            return _failure(base, "")
        if not isinstance(base, str) and _elements(base) > max(_MOST_OUTPUT_ELEMENTS, 4 * call.elements):
            return Look("too large")
        head = self._first_result(workers, case, HEAD)
        if isinstance(base, str) or isinstance(head, str):
            return _failure(*(side if isinstance(side, str) else "" for side in (base, head)))
        fate, symptoms = self._check(call, workers, case, base, head)
        look = Look(fate, symptoms, digest=_digest(base))
        if any(tensor.special or not tensor.elements for tensor in call.tensors):
            return look
        seconds, slowdown = self._time(workers, case, _CYCLES[0])
        if slowdown > SHARE_TO_LOOK_AGAIN * self._threshold:
            seconds, slowdown = self._time(workers, case, _CYCLES[1])
        if slowdown > self._threshold:
            symptoms["slower"] = slowdown
        return look._replace(seconds=seconds, slowdown=slowdown)

    def _check(
        self, call: Call, workers: WorkerSet, case: Case, base: Result, head: Result
    ) -> tuple[Fate, dict[Symptom, float]]:
        reader, first = ResultReader(workers, case), {BASE: base, HEAD: head}
        check = CaseCheck(reader, first, [CELLS], 0)
        calibrations = {cell: workers.ask(cell, requests.Calibrate(is_for_memory=True), Calibration) for cell in CELLS}
        memory = MemoryCheck(reader, first, calibrations)
        check.look_again()
        found = check.outcome(CELLS)
        symptoms = _symptoms_of(call, found)
        factors = [own.head / max(own.base, 1) for own in memory.figures(CELLS) if own and own.verdict == "more"]
        if factors:
            symptoms["more memory"] = math.log(max(factors))
        return "unchecked" if found.result == "unchecked" else "compared", symptoms

    def _time(self, workers: WorkerSet, case: Case, cycles: int) -> tuple[float, float]:
        """The base's seconds for a call, and the slowdown. Each time has a new setup, with the data in other places."""
        order = self._random.sample(CELLS, 2)
        prepared = [workers.prepare(case, cell, padding(self._random), warm_up_calls=1, settles=True) for cell in order]
        slowest = max(workers.ask(cell, requests.TimeBlock(1), Timing).nanoseconds for cell in order) / 1e9
        block = requests.TimeBlock(max(1, round(HOSTS_BLOCK_SECONDS / slowest)), int(slowest < 2 * HOSTS_BLOCK_SECONDS))
        cycles = max(_FEWEST_CYCLES, min(cycles, round(cycles * _SECONDS_FOR_BLOCKS / _CYCLES[0] / slowest)))
        blocks = dict.fromkeys(order, [block] * cycles)
        timings = TurnTaker(workers).take_turns(blocks, all(own.is_alone for own in prepared))
        times = {cell: [own.nanoseconds / block.calls / 1e9 for own in timings[cell]] for cell in order}
        return min(times[BASE]), -round_value([Turns(times[BASE], times[HEAD], order[0] == BASE)], is_random=False)


def _symptoms_of(call: Call, found: Outcome) -> dict[Symptom, float]:
    accuracy = found.accuracy
    if accuracy and OutputCheck(base=BASE, head=HEAD, result=found.result, accuracy=accuracy).is_less_accurate:
        return {"less accurate": accuracy.head_error / (accuracy.base_error or accuracy.head_error)}
    scale = max(abs(call.tensors[0].low), abs(call.tensors[0].high)) or 1
    gaps = [own.gap for own in found.mismatches]
    errors = [min(gap.largest / scale, _GROSS) if gap and not gap.odd else _GROSS for gap in gaps]
    return {"wrong": max(errors)} if errors else {}


def _digest(result: Result) -> str:
    return "".join(leaf.digest for leaf in result.content.leaves)


def _elements(result: Result) -> int:
    return sum(math.prod(own.shape) for own in result.content.leaves)


def is_the_heads_failure(base: str, head: str) -> bool:
    """Given each side's error, if any. A crash is one even where the base raises."""
    return bool(head and (not base or (CRASH.match(head) and not CRASH.match(base))))


def _failure(base: str, head: str) -> Look:
    if is_the_heads_failure(base, head):
        return Look("compared", {"fails": 2 if CRASH.match(head) else 1}, head)
    return Look("too large" if PAST_A_BOUND.search(base) else "rejected")
