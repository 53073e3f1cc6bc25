"""What a script's text and a rehearsal of it show. Nothing here is measured."""

import json
import subprocess
import sys
import textwrap

import pytest

from runner.cases.expand import Surroundings, load_matrices
from runner.model.experiment import Options
from runner.worker.programs.reading.outline import Outline
from runner.worker.programs.reading.source import Source
from support.command import ROOT, runner_here, write

# Gives a script whatever names it uses, rehearses it as a worker does, and prints what that has found.
REHEARSAL = """
import builtins, json, os, sys
from unittest import mock
import numpy
from runner.worker.dynamo import DynamoWatch
from runner.worker.errands import Rehearse
from runner.worker.programs.stage import Stage

class Event:
    def record(self): pass

names = "f g setup x y sync sync_bn log t model other cache Block torch".split()
vars(builtins).update({name: mock.MagicMock() for name in names}, np=numpy, Event=Event, loader=[1, 2], n_warmup=3, s=0)
x.__matmul__ = lambda *operands: 1
program = dict(kind="script", entries=["bench.py"], modules=["bench.py"], spans=[], moved={}, arguments=[])
program.update(threads=1, apart=[], seconds={}, effects={})

def finish(outcome):
    print(json.dumps(outcome["end"]), flush=True)
    os._exit(0)

Stage(program, sys.argv[1], DynamoWatch()).run(Rehearse(), finish)
"""


@pytest.fixture
def outline(tmp_path, miniature):
    def rehearsed(code):
        script = write(tmp_path / "script/bench.py", "import time\n" + textwrap.dedent(code))
        env = {**miniature, "PYTHONPATH": f"{miniature['PYTHONPATH']}:{ROOT}"}
        command = [sys.executable, "-c", REHEARSAL, tmp_path / "copies"]
        ending = json.loads(subprocess.check_output(command, cwd=script.parent, env=env).splitlines()[-1])
        assert not ending["error"]
        found = Outline(Source("bench.py", script.read_bytes()), [span[1:] for span in ending["spans"]])
        found.lost.update({int(line.partition(":")[2]): why for line, why in ending["lost"].items()})
        return found

    return rehearsed


def matrix_of(path, *arguments, provided=()):
    (matrix,) = load_matrices(
        {"script": [str(path)]}, Options(), Surroundings(Options(), arguments, frozenset(provided))
    )
    return matrix


HELPERS = """
import contextlib
def now():
    torch.cuda.synchronize()
    return time.perf_counter()
def tic():
    global began
    began = time.time()
def toc(name):
    print(name, time.time() - began)
class Watch:
    def __enter__(self):
        self.began = time.time()
        return self
    def __exit__(self, *error):
        self.seconds = time.time() - self.began
class Meter:
    def __init__(self):
        self.last = time.time()
    def lap(self):
        print(time.time() - self.last)
        self.last = time.time()
@contextlib.contextmanager
def timed(name):
    began = time.time()
    yield
    print(name, time.time() - began)
"""
EVENTS = "a, b = ([Event() for _ in range(9)] for _ in 'ab')\n"


@pytest.mark.parametrize(
    ("code", "timed"),
    [
        (
            "a = time.time()\nf()\nb = time.time()\nsetup()\nc = time.time()\ng()\nprint(b - a, time.time() - c)",
            "f() g()",
        ),
        ("a = time.time()\nf()\nb = time.time()\ng()\nc = time.time()\nprint(b - a, c - b, c - a)", "f() g()"),
        ("from time import monotonic_ns as clock\na = clock()\nx @ y\nprint((clock() - a) / 1e9)", "x @ y"),
        ("import time as tm\nclock = tm.process_time\na = clock()\nf()\nprint(clock() - a)", "f()"),
        ("from datetime import datetime\na = datetime.now()\nf()\nprint(datetime.now() - a)", "f()"),
        ("from timeit import default_timer\nt = -default_timer()\nf()\nt += default_timer()", "f()"),
        ("a = time.time()\nwith torch.no_grad():\n    for _ in range(9):\n        f()\nprint(time.time() - a)", "f()"),
        ("with torch.no_grad():\n    a = time.time()\n    f()\nprint(time.time() - a)", "f()"),
        ("a = time.time()\nouts = [f() for _ in range(9)]\nprint(time.time() - a)", "f()"),
        ("a = time.time()\nouts = []\nfor i in range(9):\n    outs.append(f())\nprint(time.time() - a)", "f()"),
        (
            "a = time.time()\nfor i in range(9):\n    f()\n    if i % 3:\n        print(i)\nprint(time.time() - a)",
            "f()",
        ),
        ("a = time.time()\nfor i in range(9):\n    f(i)\nprint(time.time() - a)", "for i in range(9):\n    f(i)"),
        ("a = time.time()\nfor _ in range(9):\n    y = f()\ny.sum().item()\nprint(time.time() - a)", None),
        ("n = 0\na = time.time()\nwhile time.time() - a < 5:\n    f()\n    n += 1", "f()"),
        ("end = time.time() + 5\nwhile time.time() < end:\n    f()", "f()"),
        ("a = time.time()\nwhile True:\n    f()\n    if time.time() - a > 5:\n        break", "f()"),
        ("for i in range(99):\n    if i == 9:\n        a = time.time()\n    f()\nprint(time.time() - a)", "f()"),
        (
            "def g():\n    a = time.time()\n    try:\n        return f()\n    finally:\n        print(time.time() - a)"
            "\ng()",
            "f()",
        ),
        (
            "a, b = Event(), Event()\na.record()\nf()\nb.record()\ntorch.cuda.synchronize()\nprint(a.elapsed_time(b))",
            "f()",
        ),
        (
            EVENTS
            + "for i in range(9):\n    a[i].record()\n    f()\n    b[i].record()\nprint(a[0].elapsed_time(b[0]))",
            "f()",
        ),
        ("a = time.time()\nwhile time.time() - a < 0.01:\n    pass", ""),
        ("print(time.time())\nf()", ""),
        ("a = time.time()\ny = f()\nb = time.time()\nz = g()\nprint(b - a, time.time() - a)", "y = f() z = g()"),
        ("a = time.time()\nfor batch in loader:\n    pass\nprint(time.time() - a)", "for batch in loader:\n    pass"),
        ("a = time.time()\nsync_bn(x)\nsync(x)\nprint(time.time() - a)", "sync_bn(x)"),
        (
            "a = time.time()\nx.round()\nlog(x)\nt.join()\nlog('done')\nprint(time.time() - a)",
            "x.round()\nlog(x)\nt.join()",
        ),
        ("def g():\n    a = time.time()\n    return f(), time.time() - a\ng()", "f()"),
        ("a, y, b = time.time(), f(), time.time()\nprint(b - a)", "f()"),
        ("a = time.clock_gettime(1)\nf()\nprint(time.clock_gettime(1) - a)", "f()"),
        ("for i in range(99):\n    f()\n    if i == 9:\n        a = time.time()\nprint(time.time() - a)", "f()"),
        (HELPERS + "meter = Meter()\nf()\nmeter.lap()\ng()\nmeter.lap()", "f() g()"),
        ("a = time.time()\nf()\nb = time.time()\ng()\nc = time.time()\ns, t = s + b - a, 9 * c - 9 * b", "f() g()"),
        ("clocks = {'wall': time.time}\na = clocks['wall']()\nf()\nprint(getattr(time, 'time')() - a)", "f()"),
        ("class C:\n    now = time.monotonic\nc = C()\na = c.now()\nf()\nprint(c.now() - a)", "f()"),
        ("a = int(time.time() * 1e3)\nf()\nb = int(time.time() * 1e3)\nprint(b - a)", "f()"),
        ("def say(text):\n    print(time.time(), text)\nsay('a')\nf()\nsay('b')", ""),
        ("def unused():\n    a = time.time()\n    f()\n    print(time.time() - a)", ""),
        (HELPERS + "with Watch() as watch:\n    f()\n    print(time.time() - watch.began)", "f()"),
        ("t = [time.time()]\nf()\nt.append(time.time())\ng()\nt.append(time.time())\nprint(np.diff(t))", "f() g()"),
        (HELPERS + "a = now()\nf()\nprint(now() - a)", "f()"),
        (HELPERS + "tic()\nf()\ntoc('f')\nsetup()\ntic()\ng()\ntoc('g')", "f() g()"),
        (HELPERS + "with Watch() as watch:\n    f()\nwith timed('g'):\n    for _ in range(9):\n        g()", "f() g()"),
    ],
)
def test_what_lies_between_two_readings(outline, code, timed):
    whole = "for _ in range(9):\n    y = f()\ny.sum().item()"
    assert " ".join(region.code for region in outline(code).regions) == (whole if timed is None else timed)


@pytest.mark.parametrize(
    "code",
    [
        "def g():\n    a = time.time(); yield\n    print(time.time() - a)\nlist(g())",
        "a = time.time()\nfor batch in loader:\n    print(time.time() - a)\n    f(batch)",
        "for i in range(9):\n    f(); a = time.time() if i == 4 else i and a; g()\nprint(time.time() - a)",
        "def stop(began):\n    f()\n    return time.time() - began\nstop(time.time())",
    ],
)
def test_a_clock_that_gives_no_row_is_named(outline, code):
    assert list(outline(code).lost) == [4]


def test_only_a_loop_that_plainly_warms_up_is_cut(outline):
    code = """
    for _ in range(12):
        model = Block(model)
    for _ in range(50):
        cache.grow()
    for _ in range(1000):
        model(x)
    for _ in range(n_warmup):
        other(x)
    a = time.time()
    y = model(x)
    print(time.time() - a)
    """
    assert [loop.lineno for loop in outline(code).warm_ups] == [7, 9]


def test_a_loop_that_makes_the_next_case_is_no_repeat(outline):
    loop = "for _ in range(9):\n    a = time.time()\n    f(x)\n    print(time.time() - a)\n    x = {}"
    assert not outline(loop.format("torch.cat([x, x])")).repeats
    (region,) = outline(loop.format("torch.rand(9)")).regions
    assert region.between == "x = torch.rand(9)"


@pytest.mark.parametrize(("wait", "lines"), [("pass", [5]), ("torch.cuda.synchronize()", [])])
def test_a_clock_that_does_not_wait_for_the_gpu(outline, wait, lines):
    assert outline(f"a = time.time()\nx @ x\n{wait}\nprint(time.time() - a)").unsynchronized_lines() == lines


def test_checking_runs_none_of_it(tmp_path, upstream):
    script = write(tmp_path / "b.py", "import timeit\nopen('ran', 'w')\ntimeit.timeit('1 + 1')")
    assert json.loads(runner_here("matrix", script, "--json").out) == [
        {"line": "b.py:3", "code": "timeit.timeit('1 + 1')"}
    ]
    sides = "--base=python:/bin/true", "--head=python:/bin/true"
    assert "b.py:3" in runner_here("ab", *sides, "--matrix", script, "--dry-run", "--", "-n", "1").out
    assert not list(tmp_path.rglob("ran"))


def test_its_modules_data_and_packages_come_along(tmp_path):
    code = """
    import json, fire, sklearn.svm, torch, mylib
    from tools import sizes
    try:
        import apex
    except ImportError:
        pass
    json.load(open("shapes.json"))
    """
    script = write(tmp_path / "project/b.py", textwrap.dedent(code))
    others = {
        "tools/sizes.py": "from . import more",
        "tools/more.py": "import tqdm",
        "shapes.json": "[]",
        "unused.py": "",
    }
    for name, text in {**others, "torch/__init__.py": "", "mylib/__init__.py": ""}.items():
        write(script.parent / name, text)
    matrix = matrix_of(script, provided=["mylib"])
    assert set(matrix.files) == {"b.py", "tools/sizes.py", "tools/more.py", "shapes.json"}
    assert matrix.variants[0].requires == ("fire", "scikit-learn", "tqdm")


@pytest.mark.parametrize(
    ("code", "requires"),
    [
        ("import benchmarks.tools, benchmark_base, my_private_thing", ()),
        ("def unused():\n    import pandas\ndef main():\n    import scipy\nmain()", ("scipy",)),
        ("import declared_thing, listed, einops", ("declared-thing<2", "einops>=0.7", "listed")),
        ("import timm", ()),
    ],
)
def test_only_a_known_or_a_declared_package_is_installed(tmp_path, code, requires):
    declared = '["Declared.Thing<2", "einops>=0.7", "not-imported", "timm @ git+https://example.org/fork"]'
    write(tmp_path / "project/pyproject.toml", f"[project]\nname = 'own'\ndependencies = {declared}")
    write(tmp_path / "project/bench/requirements-bench.txt", "\ufefflisted  # for plots\r\n-e .\r\n")
    assert matrix_of(write(tmp_path / "project/bench/b.py", code)).variants[0].requires == requires


def test_modules_come_from_the_project_and_from_pythonpath(tmp_path, monkeypatch):
    files = {
        "project/pyproject.toml": "[project]\nname = 'kornia'\noptional-dependencies.all = ['kornia[x]']",
        "project/src/kornia/__init__.py": "import tqdm\nSIZES = 'sizes.json'\ndef plot():\n    import matplotlib",
        "project/src/kornia/sizes.json": "[]",
        "elsewhere/einops.py": "",
    }
    for name, text in files.items():
        write(tmp_path / name, text)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "elsewhere"))
    matrix = matrix_of(write(tmp_path / "project/bench/b.py", "import kornia, einops"))
    copies = {"b.py", "_project/kornia/__init__.py", "_project/kornia/sizes.json", "_pythonpath/einops.py"}
    assert (set(matrix.files), matrix.variants[0].requires) == (copies, ("tqdm",))


def test_a_path_outside_its_folder_is_moved_into_it(tmp_path):
    script = write(tmp_path / "project/b.py", f"open('{tmp_path}/times.csv', 'w')")
    matrix = matrix_of(script, f"--config={write(tmp_path / 'c.json', '{}')}", "-n", "3")
    assert matrix.program.moved == {f"{tmp_path}/times.csv": "outside/times.csv"}
    assert matrix.program.arguments == ("--config=outside/c.json", "-n", "3")
    assert matrix.files["outside/c.json"] == b"{}"


def test_a_variable_that_is_set_before_torch_is_imported_counts(tmp_path):
    code = "import os\nos.environ['ATEN_CPU_CAPABILITY'] = 'avx2'\nimport torch\nos.environ['LATE'] = '1'"
    env = matrix_of(write(tmp_path / "b.py", code)).env
    assert (env["ATEN_CPU_CAPABILITY"], "LATE" in env) == ("avx2", False)


@pytest.mark.parametrize("encode", [lambda t: t.encode("utf-8-sig"), lambda t: t.replace("\n", "\r\n").encode()])
def test_a_script_as_an_editor_saves_it(tmp_path, encode):
    (tmp_path / "b.py").write_bytes(encode("import time\na = time.time()\nµ = f('é',\n  2)\nprint(time.time() - a)\n"))
    assert json.loads(runner_here("matrix", "b.py", "--json").out) == [{"line": "b.py:3", "code": "µ = f('é',\n  2)"}]


def test_a_notebook_whose_extension_is_in_capitals(tmp_path):
    write(tmp_path / "b.IPYNB", json.dumps({"cells": [{"cell_type": "code", "source": "%timeit 1 + 1"}]}))
    assert len(json.loads(runner_here("matrix", "b.IPYNB", "--json").out)) == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--script=none.py"], "none.py does not exist"),
        (["--script=bad.py"], "bad.py:2: this is not valid Python"),
        (["--script=bad.ipynb"], "bad.ipynb cannot be read as a notebook"),
        (["--script=suite.py"], "Use --pytest suite.py"),
        (["--pytest=bad.py"], "Nothing in bad.py uses the `benchmark` fixture"),
        (["--script=ok.py", "--set=n=1"], "--set cannot change a program's loops"),
        (["--matrix=ok.py", "--matrix=interp"], "A script and a matrix cannot be in one run"),
        (["--matrix=interp", "stray"], "unexpected argument 'stray'"),
        (["--script=op_test.py"], "needs operator_benchmark.py"),
    ],
)
def test_bad_input(tmp_path, words, message):
    files = {"bad.py": "x = 1\nx y", "ok.py": "", "suite.py": "def test_it(benchmark): pass"}
    for name, text in {
        **files,
        "bad.ipynb": "[]",
        "op_test.py": "import operator_benchmark as b\nb.generate_pt_test()",
    }.items():
        write(tmp_path / name, text)
    assert message in runner_here("ab", "--base=2.1.0", "--head=2.2.0", *words, code=2).err
