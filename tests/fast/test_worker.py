"""The worker's protocol and the first pass, with real worker processes on the miniature torch."""

import contextlib
import os
import re
import sys
import time

import pytest

from runner.environments import replies
from runner.environments.backends import Backends
from runner.environments.base import Environment
from runner.measure.first_pass import probe_case
from runner.measure.processes.launcher import Group, Restarted, open_launcher
from runner.measure.processes.pool import CellFailure, WorkerSet
from runner.measure.timing.turns import TurnTaker
from runner.model.records import Cell
from runner.worker import requests
from runner.worker.requests import TimeBlock
from support.command import short_watch, write
from support.simulation import experiment_of, release

BASE, HEAD = Cell(0, "torch"), Cell(1, "torch")
SETUP = "import os, random, time, numpy; head = int(os.environ['HEAD']); x = numpy.ones(4); calls = []"
LEAVE_A_CHILD, LEAVE_AN_ORPHAN = "__import__('subprocess').Popen(['sleep', '60'])", "os.system('sleep 60 &')"


@pytest.fixture
def start(miniature, tmp_path):
    def workers_for(stmt, setup="", more=""):
        builds = [release("2.9.0", backend="local", env={**miniature, "HEAD": head}) for head in "01"]
        experiment = experiment_of(f"setup: |\n  {SETUP}\n  {setup}\nstmt: |\n  {stmt}\n{more}", builds)
        environments = [Environment(sys.executable)] * 2
        launcher = stack.enter_context(open_launcher(experiment, environments, Backends(), tmp_path))
        workers = WorkerSet(launcher, Group.of(experiment.cases[0]))
        stack.callback(workers.close)
        workers.begin(experiment.cases[0], [BASE, HEAD])
        return workers, experiment.cases[0]

    with contextlib.ExitStack() as stack:
        yield workers_for


def test_a_block_makes_exactly_its_calls_and_times_only_those(start):
    workers, case = start("calls.append(time.sleep(0.002))", more="output: len(calls)")
    workers.prepare(case, BASE)
    assert workers.ask(BASE, TimeBlock(23, 4), replies.Timing).nanoseconds >= 23 * 2_000_000
    first = workers.ask(BASE, requests.CheckedCall(check="assert len(calls) == 28, calls"), replies.CallResult)
    assert first.check_failure == ""


@pytest.mark.parametrize("more", ["1 / 0", "os.abort()", "time.sleep(99)"])
def test_a_spoilt_fork_is_replaced_without_importing_torch_again(start, tmp_path, more):
    noting = f"print(os.getppid(), hasattr(os, 'spoilt'), file=open('{tmp_path}/seen', 'a'), flush=True); os.spoilt = 1"
    workers, case = start("x", setup=f"{noting}; {more}")
    workers.launcher.options = workers.launcher.options.replace(timeout_seconds=3)
    for _ in range(2):
        with pytest.raises(CellFailure):
            workers.prepare(case, BASE)
    parents, spoilt = zip(*map(str.split, (tmp_path / "seen").read_text().splitlines()), strict=True)
    assert (parents[0], spoilt) == (parents[1], ("False", "False"))


def test_a_parent_that_has_died_is_replaced_and_no_case_is_blamed(start):
    workers, case = start("x", setup="os.mark = 1; head and os.kill(os.getppid(), 9)")
    with contextlib.suppress(CellFailure):
        workers.prepare(case, HEAD)
    with contextlib.suppress(Restarted):
        workers.begin(case, [BASE, HEAD])
    workers.begin(case, [BASE, HEAD])
    assert workers.ask(HEAD, requests.ListFiles("."), replies.FileNames).names == [".keep"]


def test_a_process_does_not_compile_the_worker_again(start):
    noting = "import sys; sys.addaudithook(lambda event, about: event == 'compile' and calls.append(about[1]))"
    workers, case = start("x", setup=f"{noting}; import torch_ab_worker.programs.stage; compile('', 'own', 'exec')")
    workers.prepare(case, BASE)
    check = "assert 'own' in calls and 'torch_ab_worker' not in str(calls), calls"
    assert workers.ask(BASE, requests.CheckedCall(check=check), replies.CallResult).check_failure == ""


def test_only_a_request_reaches_the_session(start):
    class IsHealthy(requests.Request):
        pass

    with pytest.raises(CellFailure, match="KeyError"):
        start("x")[0].ask(BASE, IsHealthy(), replies.Done)


def test_a_file_comes_back_whole_and_is_then_gone(start, tmp_path):
    workers, case = start("x", setup="os.mkdir('out'); open('out/a', 'wb').write(bytes(range(256)) * 9000)")
    workers.prepare(case, BASE)
    assert workers.ask(BASE, requests.ListFiles("out"), replies.FileNames).names == ["a"]
    workers.take_file(BASE, "out/a", tmp_path / "a")
    assert (tmp_path / "a").read_bytes() == bytes(range(256)) * 9000
    assert workers.ask(BASE, requests.ListFiles("out"), replies.FileNames).names == []


@pytest.mark.parametrize(
    ("stmt", "setup", "result", "words"),
    [
        ("x + 1", "", "match", ""),
        ("x + (os.environ['HEAD'] == '1')", "", "differ", "largest error 1, in 4 of 4 values"),
        ("x + 1", "x += head", "unchecked", "different inputs (x)"),
        ("x + random.random() + int(os.environ['HEAD'])", "", "differ", "largest error 1"),
        ("x + [random.random() for _ in range(1 + head)][-1]", "", "unchecked", "drew differently"),
        ("numpy.ones(4 + head) * [random.random() for _ in range(1 + head)][-1]", "", "differ", "shape"),
        ("x * 9**head, [random.random() for _ in range(1 + head)][-1]", "", "differ", "output[0]: largest error 8"),
        ("head and random.random(); x * 9**head", "", "differ", "chance does not explain this"),
        ("x * g.random()", "g = random if head else random.Random(5)", "unchecked", "did not both draw"),
        ("x * 0 if head else x * random.random()", "", "differ", "chance does not explain this"),
        ("numpy.random.rand(9 + head)[:9] * 99**head", "", "differ", "chance does not explain this"),
        ("x * ([random.random() for _ in range(1 + head)][-1] < 0.2)", "", "unchecked", "drew differently"),
        ("numpy.r_[x.repeat(20) + head, list(os.urandom(2))]", "", "differ", "of 82 values"),
        ("numpy.random.default_rng().normal(head, 0.02, 64)", "", "differ", "in 64 of 64 values"),
        ("len(numpy.full(64, head + 0.5)); numpy.empty(64)", "", "match", ""),
        ("x * (random.random() if not head else numpy.nan)", "", "differ", "NaN"),
        ("x * 0 if head else x", "x += 1e-12 * head", "differ", "largest error 1"),
        ("x * 0 if new else x", "new = bool(head)", "differ", "largest error 1"),
        ("x * 0 if head else x + os.urandom(1)[0] * 1e-6", "", "differ", "largest error 1"),
        ("time.perf_counter_ns(), x * head", "", "differ", "output[1]"),
        ("y * 2", "y = numpy.random.rand(4 + head)[-4:]", "match", "given the base's inputs (y)"),
        ("y * (2 + head)", "y = numpy.random.rand(4 + head)[-4:]", "differ", "largest error"),
        ("y * 2", "y = numpy.random.default_rng().random(4)", "match", "given the base's inputs (y)"),
        ("x * y", "y = [random.random() for _ in range(1 + head)][-1]", "unchecked", "RandomState(0)"),
        ("numpy.add(x, head, out=y)", "y = numpy.frombuffer(bytearray(os.urandom(32)))", "differ", "largest error 1"),
        ("y * 2", "y = numpy.random.rand(4) + head", "unchecked", "compute them differently in the setup"),
        ("numpy.add(x[head:], 1, out=y[head:]); y", "y = numpy.empty(4)", "differ", "in 1 of 4 values"),
        ("y[:2] = x[:2]", "numpy.full(4, head + 0.5); y = numpy.empty(4)", "match", ""),
        ("head or cache.update(key=x * 2); x", "cache = {}", "differ", "cache['key']: only one side has it"),
        ("x += 1e-12 * head", "", "differ", "only one side has updated it"),
        ("x += 1; y = x * head", "", "differ", "largest error 2"),
        ("y = x * head; z = x + 1", "", "differ", "y: largest error 1"),
        ("y = x * head; y * 0", "", "match", ""),
        ("x * head; time.sleep(0)", "", "differ", "line 1, column 1: largest error 1"),
        ("for _ in range(2): x * head", "", "differ", "largest error 1"),
        ("began = time.perf_counter_ns(); x + 1", "", "match", ""),
        ("x if head else x.copy()", "", "differ", "only on the head it shares memory with an input"),
        ("[y := x + 1, y if head else y.copy()]", "", "differ", "shares memory with another part"),
        ("tuple(x.repeat(2).reshape(4, 2).T.copy() if head else x.repeat(2).reshape(4, 2).T)", "", "match", ""),
        (
            "f(x)",
            "import functools; f = lambda y, c=functools.lru_cache(lambda: x * 2): c().copy() if head else y * 2",
            "differ",
            "other values",
        ),
        (
            "f()",
            "import functools; c = functools.lru_cache(x.copy); f = c if head else x.copy",
            "differ",
            "an earlier output",
        ),
        (
            "x * (2 if head and next(n) > 500 else 1)",
            "import itertools; n = itertools.chain(range(10**9))",
            "differ",
            "on call",
        ),
        ("x * (1 // int(x[0] == 1 or not head))", "", "differ", "only the head fails, with ZeroDivisionError"),
        ("x * (1 // int(x[0] == 1))", "", "match", ""),
        ("x[0] == 1 or os._exit(1); x + 1", "", "match", ""),
        ("x[0] == 1 or not head or os._exit(1); x + 1", "", "differ", "only the head fails"),
        ("x * next(n)", "import itertools; n = itertools.cycle([1, 2, 3])", "match", ""),
        ("cache[id(x)] = x + 1; calls[:] = [id(x)]", "cache = {}", "match", ""),
        ("f()", "f = lambda: len(numpy.full(64, head + 0.5)) and numpy.empty(64)", "match", ""),
        ("(x / 3).astype('float32' if head else float).astype(float)", "", "differ", "largest error"),
        ("for n in range(4): y = x * (n + head * (n == 1))", "", "differ", "pass 2 of the last line"),
        ("f(x)", "y = numpy.arange(4.0)[[1, 0, 3, 2]]; f = y.__add__ if not head else lambda z: z + y", "match", ""),
        ("x += 1", "import sys; assert not hasattr(sys.stdin, 'was_set_up'); sys.stdin.was_set_up = 1", "match", ""),
        ("numpy.r_[x.repeat(999) + os.urandom(1)[0] * 1e-7, head]", "", "differ", "largest error 1"),
        ("calls.append(0)", "", "unchecked", "has no value"),
        ("fractions.Fraction(1 + head, 7)", "import fractions", "differ", "largest error 1"),
        ("(y for y in x)", "", "unchecked", "cannot be compared"),
        ("x[0] += head", "", "differ", "x: largest error 1, in 1 of 4"),
        ("_y[0] += head; x", "_y = x.copy()", "match", "changes its input (_y)"),
        (
            "box.step()",
            "box = type('B', (), {'step': lambda b: b._y.fill(head)})(); box._y = x + 1",
            "differ",
            "box._y",
        ),
        ("calls.append(head); x", "", "differ", "calls[0]: largest error 1"),
        ("calls.append(time.perf_counter_ns()); x", "", "match", "changes its input (calls)"),
        ("nest(x + head, 3000)", "nest = lambda y, n: [y := [y] for _ in range(n)][-1]", "differ", "largest error 1"),
        ("loop", "loop = [x]; loop.append(loop)", "match", ""),
        ("[x] * (20_000 if head else 2)", "", "differ", "only one side's output can be read"),
        ("time.perf_counter_ns()", "", "unchecked", "does not repeat its own output"),
        ("x * (time.perf_counter_ns() if os.environ['HEAD'] == '1' else 1)", "", "differ", "largest error"),
        ("numpy.add(x, 1, out=x)", "", "match", "changes its input (x)"),
        ("y = x", "", "match", ""),
    ],
)
def test_the_first_pass_compares_outputs_and_says_why_it_cannot(start, stmt, setup, result, words):
    workers, case = start(stmt, setup)
    with short_watch():
        (check,) = probe_case(workers, case, [BASE, HEAD]).outputs
    assert (check.result, words in check.note) == (result, True), check.note


def test_the_first_pass_sizes_the_calls_and_finds_draws_and_failed_checks(start):
    workers, case = start("time.sleep(0.01 * head), head and random.random()", more="check: assert not head, 'planted'")
    record = probe_case(workers, case, [BASE, HEAD])
    assert (record.case_id, record.cells[1].seconds >= 0.01) == (case.id, True)
    assert [(p.generators, p.check_failure) for p in record.cells] == [
        ((), ""),
        (("python",), "AssertionError: planted (line 1 of the check: assert not head, 'planted')"),
    ]


def test_a_package_with_unreadable_metadata_does_not_stop_a_build(start, miniature, tmp_path, monkeypatch):
    for name, rest in (("legacy", b"Version: 1\nAuthor: Andr\xe9\n"), ("sound", b"Version: 2\n"), ("bare", b"")):
        (tmp_path / f"site/{name}-1.egg-info").mkdir(parents=True)
        (tmp_path / f"site/{name}-1.egg-info/PKG-INFO").write_bytes(f"Name: {name}\n".encode() + rest)
    monkeypatch.setitem(miniature, "PYTHONPATH", f"{miniature['PYTHONPATH']}:{tmp_path / 'site'}")
    found = start("x")[0].launcher.records[0, 1].facts.distributions
    assert (found["sound"], found["bare"]) == ("2", "unknown")


def take_turns(workers, cycles, are_alone=True):
    timings = TurnTaker(workers).take_turns(dict.fromkeys((BASE, HEAD), [TimeBlock(1)] * cycles), are_alone)
    return [timing for cycle in zip(*timings.values(), strict=True) for timing in cycle]


@pytest.fixture
def noting(start, tmp_path):
    """Workers whose calls write down whose they are. The head's third call runs the given code first."""

    def prepared(third_call="None"):
        setup = f"diary = open({str(tmp_path / 'diary')!r}, 'a', buffering=1); import ctypes"
        stmt = f"calls.append(1); head and len(calls) == 3 and {third_call}; print(head, file=diary)"
        workers, case = start(stmt, setup)
        for cell in (BASE, HEAD):
            workers.prepare(case, cell)
        return workers, lambda: "".join((tmp_path / "diary").read_text().split())

    return prepared


def test_the_workers_pass_the_turn_without_the_host(noting, monkeypatch):
    workers, diary = noting()
    monkeypatch.setattr(workers, "ask", lambda *request: pytest.fail("the host gave a turn"))
    assert (len(take_turns(workers, 50)), diary()) == (100, "01" * 50)


def test_a_slow_block_is_kept_and_no_turn_is_lost_or_taken_twice(noting):
    workers, diary = noting("time.sleep(2.5)")
    slow = [at for at, timing in enumerate(take_turns(workers, 5)) if timing.nanoseconds >= 2.5e9]
    assert (slow, diary()) == ([5], "01" * 5)
    assert (len(take_turns(workers, 5)), diary()) == (10, "01" * 10)


def test_the_host_gives_the_turns_where_the_pipes_do_not_work(noting, empty_cache):
    workers, diary = noting()
    pipes = [path for path in empty_cache.glob("scratch/*/*") if path.is_fifo()]
    for pipe in pipes:
        pipe.unlink()
    assert (len(pipes), len(take_turns(workers, 5)), diary()) == (2, 10, "01" * 5)


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("1 / 0", r"ZeroDivisionError: division by zero \(line 1 of the stmt: calls"),
        ("ctypes.string_at(0)", r"crashed with SIGSEGV.* \(line 1 of the stmt\)"),
        ("os._exit(0)", "exited with code 0"),
    ],
)
def test_a_failure_in_a_series_is_laid_on_its_own_cell(noting, code, cause):
    workers, diary = noting(code)
    with pytest.raises(CellFailure, match=cause) as failure:
        take_turns(workers, 5)
    assert (failure.value.cell, diary()) == (HEAD, "01010")
    assert workers.ask(BASE, TimeBlock(1), replies.Timing).nanoseconds


def test_a_waiting_workers_threads_rest_during_a_series(start):
    spin = "import itertools, threading; threading.Thread(target=lambda: sum(1 for _ in itertools.count())).start()"
    workers, case = start(
        "time.sleep(0.1) if not head else calls.append(time.process_time())", f"{spin} if head else 0"
    )
    assert [workers.prepare(case, cell).is_alone for cell in (BASE, HEAD)] == [True, False]
    take_turns(workers, 6, are_alone=False)
    check = "assert calls[5] - calls[0] < 0.25, calls"  # unfrozen, it would have had half a second
    assert workers.ask(HEAD, requests.CheckedCall(check=check), replies.CallResult).check_failure == ""


def test_a_failure_names_its_line_and_the_log_names_its_case(start, tmp_path):
    workers, case = start("x", setup="y = x.no_such_thing")
    with pytest.raises(CellFailure, match=r"AttributeError: .* \(line 2 of the setup: y = x.no_such_thing\)$"):
        workers.prepare(case, BASE)
    assert "[test [torch] failed: AttributeError" in (tmp_path / "base-worker.log").read_text()


def process_of(workers, case):
    workers.begin(case, [BASE])
    workers.prepare(case, BASE)
    return workers.ask(BASE, requests.CheckedCall(), replies.CallResult).leaves[0].text


@pytest.mark.parametrize(
    "change",
    [
        "",
        LEAVE_A_CHILD,
        LEAVE_AN_ORPHAN,
        "time.mark = 1",
        "random.Random.seed = random.Random.seed.__call__",
        "os.environ['MODE'] = str(time.time())",
        "import sys; sys.path.append('x')",
        "import sys; sys.path_hooks.append(sys.path_hooks[0])",
        "import ctypes",
        "import threading; threading.Thread(target=time.sleep, args=(9,)).start()",
        "holes = [numpy.ones(10**6) for _ in range(9)]",
    ],
)
def test_a_fork_takes_the_next_case_only_if_the_last_has_left_it_as_it_was(start, change):
    workers, case = start("str(os.getpid())", change)
    assert (process_of(workers, case) == process_of(workers, case)) == (not change)


@pytest.mark.parametrize(
    ("setup", "is_shared"),
    [("import slow", True), ("os.environ['MODE'] = '1'; import slow", False), ("if x.size: import slow", False)],
)
def test_a_parent_makes_the_imports_that_do_not_depend_on_the_case(
    start, miniature, monkeypatch, tmp_path, setup, is_shared
):
    write(tmp_path / "site/slow.py", f"print('imported', file=open('{tmp_path}/seen', 'a'))")
    monkeypatch.setitem(miniature, "PYTHONPATH", f"{miniature['PYTHONPATH']}:{tmp_path / 'site'}")
    workers, case = start("str(os.getpid())", f"os.mark = 1\n  {setup}")
    assert len({process_of(workers, case) for _ in range(4)}) == 4
    assert len((tmp_path / "seen").read_text().split()) == (2 if is_shared else 4)


HAS_LONG_SLICES = [*map(int, re.findall(r"\d+", os.uname().release))] >= [6, 12]
WORK = "sum(range(3_000_000))"
SPIN = "end = time.perf_counter() + 0.05; any(time.perf_counter() > end for _ in iter(int, 1))"


@pytest.mark.parametrize(
    ("stmt", "can_share_cpu"), [(WORK, HAS_LONG_SLICES), (f"{WORK}; time.sleep(0.02)", False), (SPIN, False)]
)
def test_only_a_call_that_keeps_the_cpu_busy_with_work_may_run_at_once(start, stmt, can_share_cpu):
    workers, case = start(stmt)
    assert [probe.can_share_cpu for probe in probe_case(workers, case, [BASE]).cells] == [can_share_cpu]


def time_at_once(start, stmt):
    workers, case = start(stmt, "import subprocess, sys; began = time.time()", "output: began")
    for cell in (BASE, HEAD):
        workers.prepare(case, cell, warm_up_calls=1)
    began = time.monotonic()
    timings = TurnTaker(workers).time_at_once({cell: [TimeBlock(1)] for cell in (BASE, HEAD)}, [[BASE, HEAD]])
    return [timings[cell][0].nanoseconds / 1e9 for cell in (BASE, HEAD)], time.monotonic() - began


BURN = "end = time.process_time() + 0.3; any(time.process_time() > end for _ in iter(int, 1))"


@pytest.mark.parametrize("stmt", [BURN, f'subprocess.run([sys.executable, "-Sc", "import time; {BURN}"])'])
def test_at_once_each_side_gets_its_own_cpu_time_with_that_of_its_children(start, stmt):
    seconds, elapsed = time_at_once(start, stmt)
    assert (seconds, elapsed >= 0.6) == ([pytest.approx(0.33, abs=0.04)] * 2, True)


@pytest.mark.skipif(not HAS_LONG_SLICES, reason="it needs Linux 6.12")
def test_only_at_once_do_the_sides_get_slices_that_are_long_enough_to_keep_their_caches(start, tmp_path):
    line = "next(line for line in open('/proc/self/sched') if 'se.slice' in line)"
    time_at_once(start, f"print({line}, file=open('{tmp_path}/s', 'a'))")
    slices = [int(word) for word in (tmp_path / "s").read_text().split() if word.isdigit()]
    assert [own == 30_000_000 for own in slices] == [False, False, True, True]


def test_at_once_a_sleep_still_counts(start):
    (base, head), _ = time_at_once(start, f"{BURN}; head and time.sleep(0.3)")
    assert (base < 0.37, head >= 0.59) == (True, True)
