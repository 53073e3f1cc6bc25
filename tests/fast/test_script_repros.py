"""The repro script of a script's row runs without the runner, and measures that row and no other."""

import subprocess
import sys

import pytest

from support.command import runner_here, write
from support.scripts import equal_sides, rows_of_a_script

WORK = """
def work(n):
    time.sleep(n / 100)
    if sys._getframe(1).f_code.co_name == "_run" or "_started" in sys._getframe(1).f_globals:
        print("measured", n)
import sys
"""
HIDING = "import runpy, sys; sys.modules['runner'] = None; runpy.run_path('repro.py', run_name='__main__')"


@pytest.fixture
def repro(miniature, tmp_path):
    def run(code, *only, options=()):
        rows_of_a_script(tmp_path, equal_sides(miniature), code, *options)
        runner_here("repro", "run", *(f"--only={text}" for text in only), "--output=repro.py")
        (tmp_path / "bench.py").unlink()
        return subprocess.run(
            [sys.executable, "-c", HIDING], env=miniature, capture_output=True, text=True, check=False
        )

    return run


BENCH = """
def bench(n):
    began = time.perf_counter()
    for _ in range(3):
        {}
    return time.perf_counter() - began
"""


@pytest.mark.parametrize(
    "code",
    [
        "for n in (1, 2, 3):\n    timeit.timeit('work(n)', globals=globals())",
        "timers = [timeit.Timer('work(n)', f'n = {n}', globals=globals()) for n in (1, 2, 3)]\n"
        "for t in timers: t.autorange()",
        "for n in (1, 2, 3):\n    t = time.time(); work(n); print(time.time() - t)",
        BENCH.format("work(n)") + "for n in (1, 2, 3):\n    bench(n)",
        BENCH.format("if n:\n            work(n)") + "for n in (1, 2, 3):\n    bench(n)",
        BENCH.format("work(n)") + "n = 0\nwhile n < 3:\n    n += 1\n    print(bench(n))",
        "for n in (1, 2, 3):\n    for _ in range(2):\n        x = np.ones(2)\n"
        "        t = time.time()\n        work(n)\n        print(time.time() - t)",
        "for n in (1, 2, 3):\n    %timeit -n 5 work(n)",
        "from triton.testing import do_bench\nfor n in (1, 2, 3):\n"
        "    do_bench(lambda: print('measured', n) if sys._getframe(1).f_code.co_name == '_run' else work(n))",
    ],
)
def test_it_measures_its_own_row(repro, tmp_path, code):
    done = repro(WORK + code, "n=2")
    assert {line for line in done.stdout.splitlines() if line.startswith("measured")} == {"measured 2"}, done.stderr
    assert (done.returncode, done.stdout.endswith("us per call\n")) == (0, True)
    assert len((tmp_path / "repro.py").read_text().splitlines()) < 125


def test_a_whole_loop_is_measured_with_all_its_passes(repro):
    code = """
    def grown(x):
        print("a pass")
        return np.concatenate([x, x])
    x = np.ones(1)
    t = time.time()
    for _ in range(7):
        x = grown(x)
    print(time.time() - t)
    """
    done = repro(code)
    assert (done.stdout.count("a pass"), done.stdout.endswith("us for the first call\n")) == (7, True)


def test_a_row_that_nothing_tells_from_an_earlier_one_gets_the_whole_script(repro, tmp_path):
    done = repro("print('times', [timeit.timeit(lambda: 1, number=2), timeit.timeit(lambda: 2, number=2)])", "timed=2")
    assert ("times [" in done.stdout, done.returncode) == (True, 0)
    assert "The row is at 'bench.py:3'" in (tmp_path / "repro.py").read_text()


@pytest.mark.parametrize(
    "change", ["open(path, 'w').write(str(seconds))", "os.system(f'echo {seconds} > {path}')", "os.remove(path)"]
)
@pytest.mark.parametrize("timing", ["seconds = timeit.timeit(lambda: n)", "seconds = %timeit -o n + 1"])
def test_the_times_of_its_shortened_run_reach_no_file_of_the_users(repro, tmp_path, change, timing):
    named, derived = write(tmp_path / "elsewhere/a.txt", "mine"), write(tmp_path / "elsewhere/b.txt", "mine")
    code = f"""
    import contextlib, os
    for n in (1, 2):
        {timing}
        open({str(named)!r}, "w").write(str(seconds))
        path = "/".join({derived.parts!r})
        with contextlib.suppress(PermissionError):
            {change}
    """
    done = repro(code, "n=2", options=["--publish-sources"])
    assert (named.read_text(), derived.read_text(), done.stdout.endswith("us per call\n")) == ("mine", "mine", True)


def test_it_draws_the_numbers_that_the_run_drew(repro, tmp_path):
    code = """
    import random
    print("drawn", random.random(), np.random.rand(), np.random.default_rng().random(), flush=True)
    timeit.timeit(lambda: 1)
    """
    drawn = next(line for line in repro(code).stdout.splitlines() if line.startswith("drawn"))
    assert any(drawn in log.read_text() for log in (tmp_path / "run/logs").iterdir())
