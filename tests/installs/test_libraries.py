"""Libraries that are built and installed for real."""

import json
import shlex
import shutil
import subprocess

import pytest

from runner.settings import cache_root
from support import needs
from support.command import UNTIMED, report_of, runner_here, steps_begun, write
from support.index import make_wheel
from support.library import LibraryRepo, answering, write_all
from support.miniature import costing

USERS_CACHE = cache_root()
SIDES = ("--base=2.8.0", "--head=2.8.0")
ANSWER = ("--setup=import mylib, numpy", "--stmt=numpy.array([mylib.ANSWER])", UNTIMED)
EXTENSION = """
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension
extension = CppExtension("mylib._C", ["csrc/scale.cpp"], extra_compile_args=["-O0", "-g0"])
setup(name="mylib", packages=["mylib"], ext_modules=[extension], cmdclass={"build_ext": BuildExtension})
"""
SCALE = """
#include <ATen/ops/mul.h>
#include <torch/library.h>
#include "factor.h"
TORCH_LIBRARY(mylib, m) { m.def("scale", [](const at::Tensor& x) { return at::mul(x, FACTOR); }); }
"""
LOADER = "import glob, torch\ntorch.ops.load_library(*glob.glob(__path__[0] + '/_C*.so'))\n"


@pytest.fixture
def mylib(upstream, tmp_path):
    upstream.release("2.8.0")
    return LibraryRepo(tmp_path / "mylib")


def built(*words):
    return json.loads(runner_here("build", "2.8.0", "--json", *words).out)


def printed(pins, code):
    return subprocess.check_output([pins["environment"], "-I", "-c", code], text=True).strip()


def test_a_ref_against_a_folder_is_named_cached_and_repeated(mylib):
    write_all(mylib.path, {**answering(2), "build/lib/mylib/__init__.py": "ANSWER = 1\n", "build.py": "1 / 0"})
    words = ("ab", *SIDES, f"--base-with=mylib @ {mylib.url}@main", "--head-with=./mylib", "--with=mylib==7", *ANSWER)
    first = runner_here(*words, "--out=run", code=4)
    report, name = report_of("run"), f"mylib@{mylib.first[:7]}"
    assert (report["rows"][0]["base"], report["rows"][0]["head"]) == (name, f"{name}+edits")
    assert sum("the builder" in line for line in steps_begun(first.err, ("Installing", "Adding"))) == 1
    command = shlex.split(report["command"].replace("/PATH/TO", str(mylib.path.parent)))
    again = runner_here(*command[1:], "--out=again", code=4)
    assert steps_begun(again.err, ("Installing", "Adding", "Building")) == []
    write_all(mylib.path, answering(1))
    assert len(steps_begun(runner_here(*words, "--out=same", code=6).err, ("Installing", "Adding", "Building"))) == 2
    assert report_of("same")["rows"][0]["outputs"] == "match"
    assert any("identical code" in warning for warning in report_of("same")["warnings"])


def test_nothing_that_a_library_asks_for_replaces_torch_or_the_library(upstream, mylib, monkeypatch):
    extra = upstream.index.root / "extra"
    make_wheel(extra, "mylib", "1.0", {**answering(0), "mylib/released.py": ""})
    make_wheel(extra, "torch", "0.1", {"torch/__init__.py": "__version__ = '0.1'"})
    make_wheel(extra, "plugin", "1.0", {"plugin.py": ""}, ["torch==0.1", "mylib"])
    monkeypatch.setenv("UV_INDEX", f"{upstream.index.url}/extra")
    setup = "import setuptools, torch\nNEEDS = 'torch==0.1 plugin torchvision'.split()\n"
    setup += "setuptools.setup(name='my' + 'lib', version=torch.__version__, install_requires=NEEDS)"
    mylib.commit({"pyproject.toml": None, "setup.py": setup})
    result = runner_here("build", "2.8.0", "--json", "--with=./mylib")
    code = (
        "import os, mylib, plugin, torch; print(torch.__version__, mylib.ANSWER, sorted(os.listdir(*mylib.__path__)))"
    )
    pins = json.loads(result.out)
    assert printed(pins, code) == "2.8.0+cpu 1 ['__init__.py', '__pycache__']"
    assert "mylib asks for torchvision" in result.err


def test_wheels_of_one_version_stay_apart(mylib, tmp_path):
    for answer in (1, 2):
        wheel = make_wheel(tmp_path, "mylib", "1.0", answering(answer), ["six; extra == 'old'"])
        assert printed(built(f"--with={wheel}[old]"), "import mylib, six; print(mylib.ANSWER)") == str(answer)


def test_a_version_from_git_and_tracked_data_arrive_without_a_history_or_a_compiler(mylib, monkeypatch):
    toml = '[build-system]\nrequires = ["setuptools", "setuptools-scm"]\nbuild-backend = "setuptools.build_meta"\n'
    toml += '[project]\nname = "mylib"\ndynamic = ["version"]\n[tool.setuptools_scm]\n'
    mylib.git("tag", "v3.1")
    commit = mylib.commit({"pyproject.toml": toml, "mylib/data.txt": "data", "tests/example.cpp": ""})
    monkeypatch.setenv("CXX", "no-such-compiler")
    pins = built(f"--with={mylib.url}")
    code = "import importlib.metadata as m, pkgutil; print(m.version('mylib'), pkgutil.get_data('mylib', 'data.txt'))"
    assert printed(pins, code) == f"3.1+g{commit[:7]} b'data'"
    assert built("--with=./mylib")["key"] == pins["key"]


def test_a_build_that_fails_shows_why(mylib):
    write(mylib.path / "setup.py", "raise SystemExit('needs a flux capacitor')")
    err = runner_here("build", "2.8.0", "--with=./mylib", code=3).err
    assert ("needs a flux capacitor" in err, "The whole log" in err) == (True, True)


def test_shards_and_resume_keep_the_pinned_files(mylib, tmp_path, empty_cache):
    matrix = "axes: {n: [1, 2]}\nsetup: import mylib, numpy\nstmt: numpy.array([mylib.ANSWER])\n"
    write(tmp_path / "m.yaml", matrix)
    write(mylib.path / "mylib/unused.py", "")
    words = (*SIDES, f"--base-with={mylib.url}@main", "--head-with=./mylib", "--matrix=m.yaml")
    write(tmp_path / "pins.json", runner_here("pin", *words).out)
    shutil.rmtree(empty_cache)
    for shard in (1, 2):
        runner_here(
            "ab",
            "--pins=pins.json",
            "--matrix=m.yaml",
            f"--shard={shard}/2",
            UNTIMED,
            f"--out={shard}",
            code=6,
        )
        mylib.commit(answering(1 + shard))
    shutil.rmtree(empty_cache / "environments")
    runner_here("merge", "1", "2", "--out=all", code=6)
    runner_here("resume", "all", "--budget=10", code=None)
    assert [(row["outputs"], row["error"]) for row in report_of("all")["rows"]] == [("match", None)] * 2
    assert len(list(empty_cache.glob("environments/*/lib/*/site-packages/mylib/unused.py"))) == 1


def test_every_step_of_a_bisection_has_the_pinned_library(mylib, upstream, tmp_path):
    upstream.commit(costing(1000))
    upstream.release("2.9.0")
    words = ("--good=2.8.0", "--bad=2.9.0", "--with=./mylib", "--setup=import mylib", "--stmt=torch.work()")
    runner_here("bisect", *words, UNTIMED, "--out=search", code=None)
    reports = [report_of(step) for step in (tmp_path / "search/steps").iterdir()]
    assert {own["commit"] for r in reports for build in r["builds"] for own in build["libraries"]} == {mylib.first}
    assert {(len(r["builds"][1]["libraries"]), r["rows"][0]["error"]) for r in reports} == {(1, None)}


def test_an_extension_is_compiled_against_real_torch_and_an_edited_header_counts(tmp_path, monkeypatch):
    needs.program("g++")
    monkeypatch.setenv("TORCH_AB_CACHE_DIR", str(USERS_CACHE))  # it has torch's downloads
    monkeypatch.delenv("UV_CACHE_DIR")
    files = {"setup.py": EXTENSION, "csrc/scale.cpp": SCALE, "mylib/__init__.py": LOADER}
    repo = LibraryRepo(tmp_path / "mylib", {**files, "csrc/factor.h": "#define FACTOR 2\n"})
    write_all(repo.path, {"csrc/factor.h": "#define FACTOR 3\n", "mylib/_C.so": "stale"})
    words = ("--base=2.1.0", "--head=2.1.0", f"--base-with={repo.url}@main", "--head-with=./mylib", UNTIMED)
    try:
        runner_here(
            "ab", *words, "--setup=import mylib", "--stmt=torch.ops.mylib.scale(torch.ones(4))", "--out=run", code=4
        )
    finally:
        entries = json.loads(runner_here("cache", "--json").out)
        if keys := [entry["key"] for entry in entries if "mylib" in entry["description"]]:
            runner_here("cache", "prune", *keys)
    (row,) = report_of("run")["rows"]
    assert (row["error"], row["outputs"], row["max_error"]) == (None, "differ", 1)
