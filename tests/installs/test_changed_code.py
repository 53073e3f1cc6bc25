"""Whether the cases ran the changed code, with real compiles and real breakpoints."""

import json
import subprocess
from pathlib import Path

from support.command import report_of, runner_for_one_round, runner_here, write
from support.git import Repo
from support.library import LibraryRepo, write_all
from support.miniature_aten import DATE, NATIVE, edited, library

QUICKLY = ("--budget=60", "--threshold=300")


def states(folder):
    return {file["path"].removeprefix(NATIVE): file["state"] for file in report_of(folder)["changed_files"]}


def test_each_changed_file_is_told_apart_by_what_ran(nightly):
    files = {
        **edited(nightly, "Plain.cpp", "return 4;", "return 2 + 2;"),
        **edited(nightly, "Hidden.cpp", "return 20;", "return 10 + 10;"),
        **edited(nightly, "Shape.h", "shape.rows * shape.columns", "shape.columns * shape.rows"),
        **edited(nightly, "cpu/ScaleKernel.cpp", "width * 10", "10 * width"),
        **edited(nightly, "cpu/Width.h", "width = 1;", "width = 2 - 1;"),
    }
    cases = ("--setup=torch._C.answer('calling')", "--stmt=torch._C.answer('shape'), torch._C.answer('default')")
    runner_here("ab", "--base=nightly", "--head", nightly.commit(files), *cases, *QUICKLY, "--out=run")
    assert states("run") == {
        "Plain.cpp": "not run",
        "Hidden.cpp": "setup",
        "Shape.h": "ran",
        "cpu/ScaleKernel.cpp": "ran",
        "cpu/Width.h": "unknown",
    }
    for report in (Path("run/speedup.md").read_text(), runner_here("report", "run", "--format=text").out):
        assert "No case ran the changed code of native/Plain.cpp" in report


def test_a_constant_beside_a_changed_function_is_followed_to_its_uses(aten, tmp_path):
    unused = "API int unused() { return 1; }\n"
    used = "constexpr int EPSILON = 4;\n" + unused + "API int plain_op() { return EPSILON; }"
    idle = "constexpr int STEP = 20;\nint hidden_helper() { return STEP; }"
    aten.commit(edited(aten, "Plain.cpp", "API int plain_op() { return 4; }", used))
    aten.commit(edited(aten, "Hidden.cpp", "int hidden_helper() { return 20; }", idle))
    aten.nightly(DATE, more=library(aten, tmp_path / "objects"))
    files = {
        **edited(aten, "Plain.cpp", "4;\n" + unused, "5;\n" + unused.replace("1", "2")),
        **edited(aten, "Hidden.cpp", "STEP = 20", "STEP = 21"),
        **edited(aten, "Shape.h", "rows = 2", "rows = 4"),
    }
    sides = ("--base=nightly", "--head", aten.commit(files))
    runner_for_one_round("ab", *sides, "--stmt=torch._C.answer('plain')", "--out=run", code=4)
    assert states("run") == {"Plain.cpp": "ran", "Hidden.cpp": "not run", "Shape.h": "unknown"}
    report = Path("run/speedup.md").read_text()
    assert "That includes EPSILON (line 3) of native/Plain.cpp. None ran line 4 of native/Plain.cpp." in report
    assert "native/Shape.h: Shape, rows (line 3) can take effect where that is not seen." in report


EXTENSION = """
import ctypes, numpy, os, pathlib, subprocess
folder = pathlib.Path(os.environ["TORCH_EXTENSIONS_DIR"], str(os.getpid()))
if not folder.exists():
    folder.mkdir(parents=True)
    code = '#include <ATen/native/Shape.h>\\nextern "C" int area() { return at::native::area({}); }'
    command = ["g++", "-shared", "-fPIC", f"-I{torch.__path__[0]}/include", "-xc++", "-", "-o", folder / "area.so"]
    subprocess.run(command, input=code, text=True, check=True)
extension = ctypes.CDLL(str(folder / "area.so"))
"""


def test_an_extension_gets_the_changed_header_and_is_not_said_to_miss_it(aten, tmp_path):
    header = {"torch/include/ATen/native/Shape.h": (aten.path / NATIVE / "Shape.h").read_text()}
    aten.nightly(DATE, more={**library(aten, tmp_path / "objects"), **header})
    commit = aten.commit(edited(aten, "Shape.h", "shape.rows * shape.columns", "shape.rows + shape.columns"))
    cases = (f"--setup={EXTENSION}", "--stmt=numpy.array([extension.area()])")
    runner_for_one_round("ab", "--base=nightly", "--head", commit, *cases, "--out=run", code=4)
    (file,) = report_of("run")["changed_files"]
    assert (file["state"], [own["line"] for own in file["lines_unknown"]]) == ("unknown", [4])


def test_a_header_is_not_said_to_be_missed_where_a_prebuilt_extension_is_loaded(nightly, tmp_path):
    commit = nightly.commit(edited(nightly, "Shape.h", "shape.rows * shape.columns", "shape.columns * shape.rows"))
    code = '#include <ATen/native/Shape.h>\nextern "C" int area() { return at::native::area({}); }'
    command = ["g++", "-shared", "-fPIC", f"-I{nightly.path}/aten/src", "-xc++", "-", "-o", tmp_path / "area.so"]
    subprocess.run(command, input=code, text=True, check=True)
    sides = ("--base=nightly", "--head", commit)
    cases = (f"--setup=import ctypes; extension = ctypes.CDLL('{tmp_path}/area.so')", "--stmt=extension.area()")
    runner_for_one_round("ab", *sides, *cases, "--out=run")
    assert states("run") == {"Shape.h": "unknown"}
    runner_for_one_round("ab", *sides, "--setup=import numpy.random, sqlite3, ssl", "--stmt=1", "--out=without")
    assert states("without") == {"Shape.h": "not run"}


def test_cpp_that_torchs_import_calls_is_not_called_not_run(aten, tmp_path):
    package = (aten.path / "torch/__init__.py").read_text()
    aten.commit({"torch/__init__.py": f"{package}\nPLAIN = _C.answer('plain')\n"})
    aten.nightly(DATE, more=library(aten, tmp_path / "objects"))
    files = {
        **edited(aten, "Plain.cpp", "return 4;", "return 2 + 2;"),
        **edited(aten, "Hidden.cpp", "return 20;", "return 10 + 10;"),
    }
    runner_for_one_round("ab", "--base=nightly", "--head", aten.commit(files), "--stmt=torch.PLAIN", "--out=run")
    assert states("run") == {"Plain.cpp": "unknown", "Hidden.cpp": "not run"}


def test_no_name_that_the_public_diff_withholds_is_in_a_report(upstream, tmp_path):
    token = "ghp_" + "a1B2c3" * 6
    upstream.commit(dict.fromkeys(("torch/keys.py", "torch/limits.py"), "a = 1\n"))
    upstream.nightly("2026-12-01")
    upstream.git("clone", f"file://{upstream.path}", tmp_path / "mine")
    mine = Repo(tmp_path / "mine")
    write(mine.path / "torch/draft.py", "ACME_PRICE = 1\nACME_COST = 1\n\ndef f():\n    return ACME_PRICE\n")
    write(mine.path / "torch/keys.py", f"a = 1\n{token} = 1\n")
    write(mine.path / "torch/limits.py", "a = 1\nPUBLIC_LIMIT = 1\n")
    mine.git("add", "torch")
    runner_for_one_round("ab", "--base=nightly", "--head=worktree:mine", "--stmt=1", "--out=run")
    names = {file["path"]: {own["name"] for own in file["lines_unknown"]} for file in report_of("run")["changed_files"]}
    assert names == {"torch/draft.py": {""}, "torch/keys.py": {""}, "torch/limits.py": {"PUBLIC_LIMIT"}}
    for name in ("speedup.md", "report.html", "report.json", "samples.jsonl"):
        text = Path("run", name).read_text()
        assert "ACME" not in text
        assert token not in text


OTHER_PROCESSES = """
import multiprocessing, subprocess, sys, torch._C, torch.forked, torch.idle, torch.served, torch.spawned
pools = {way: multiprocessing.get_context(way).Pool(1) for way in ("fork", "spawn", "forkserver")}
def work():
    pools["fork"].apply(torch._C.answer, ["plain"])
    pools["spawn"].apply(torch._C.answer, ["calling"])
    for way, module in zip(pools, (torch.forked, torch.spawned, torch.served)):
        pools[way].apply(module.f)
work()
"""


def test_what_other_processes_run_has_run(aten, tmp_path):
    modules = [f"torch/{name}.py" for name in ("forked", "spawned", "served", "started", "idle")]
    aten.commit(dict.fromkeys(modules, "def f():\n    return 2\n"))
    aten.nightly(DATE, more=library(aten, tmp_path / "objects"))
    files = {
        **dict.fromkeys(modules, "def f():\n    return 1 + 1\n"),
        **edited(aten, "Plain.cpp", "return 4;", "return 2 + 2;"),
        **edited(aten, "Hidden.cpp", "return 20;", "return 10 + 10;"),
        **edited(aten, "Perimeter.cpp", "2 * (", "(1 + 1) * ("),
    }
    sides = ("--base=nightly", "--head", aten.commit(files))
    start = "subprocess.check_call([sys.executable, {}'-c', 'import torch.started; torch.started.f()'])"
    cases = (f"--setup={OTHER_PROCESSES}", f"--stmt=work(), {start.format('')}")
    runner_for_one_round("ab", *sides, *cases, "--out=run")
    idle = ("torch/idle.py", "Perimeter.cpp")
    assert states("run") == {
        **dict.fromkeys([*modules, "Plain.cpp", "Hidden.cpp"], "ran"),
        **dict.fromkeys(idle, "not run"),
    }
    isolated = start.format("'-I', ")
    runner_for_one_round("ab", *sides, "--setup=import subprocess, sys", f"--stmt={isolated}", "--out=isolated")
    assert set(states("isolated").values()) == {"unknown"}


def test_a_run_that_misses_a_python_change_is_not_called_unchanged(upstream):
    upstream.nightly("2026-12-01")
    text = (upstream.path / "torch/__init__.py").read_text()
    text = text.replace(
        "    return numpy.ones(size)", "    if size > 9:\n        size += 0\n    return numpy.ones(size)"
    )
    sides = ("--base=nightly", "--head", upstream.commit({"torch/__init__.py": text}), *QUICKLY)
    missed = runner_here("ab", *sides, "--stmt=torch.work()", "--out=missed")
    assert missed.out.split("\n\n")[-1].startswith("Change not run: no case ran the changed code")
    assert runner_here("resume", "missed").out == missed.out
    runner_here("ab", *sides, "--stmt=torch.ones(3, 'cpu')", "--out=run")
    (file,) = report_of("run")["changed_files"]
    assert (file["state"], file["lines_not_run"]) == ("ran", [text.splitlines().index("        size += 0") + 1])


def test_a_library_and_an_edited_environment_are_followed_too(upstream, tmp_path):
    upstream.release("2.8.0")
    mylib, function = LibraryRepo(tmp_path / "mylib"), "def f():\n    return {}\n"
    first = mylib.commit({"mylib/used.py": function.format(2), "mylib/idle.py": function.format(2)})
    write_all(mylib.path, dict.fromkeys(("mylib/used.py", "mylib/idle.py"), function.format("1 + 1")))
    cases = ("--setup=from mylib import idle, used", "--stmt=used.f()", *QUICKLY)
    libraries = (f"mylib @ {mylib.url}@{first}", "./mylib")
    sides = ("--base=2.8.0", "--head=2.8.0", "--base-with", libraries[0], "--head-with", libraries[1])
    runner_here("ab", *sides, *cases, "--out=run")
    assert states("run") == {"mylib/idle.py": "not run", "mylib/used.py": "ran"}
    base, head = (
        json.loads(runner_here("build", "2.8.0", "--with", own, "--json").out)["environment"] for own in libraries
    )
    runner_here("ab", f"--base=python:{base}", f"--head=python:{head}", *cases, "--out=own")
    assert states("own") == states("run")


def test_releases_still_need_cases(upstream):
    upstream.release("2.8.0")
    assert "There is nothing to measure" in runner_here("ab", "--base=2.8.0", "--head=2.8.0", code=2).err
    commit = upstream.commit({"torch/cost.py": "SECONDS = 1\n"})
    assert "found once it is built" in runner_here("ab", "--base=2.8.0", "--head", commit, "--dry-run").out
