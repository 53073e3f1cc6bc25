"""Real compiles and real dynamic linking, on a library small enough to plant each trap in."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from support import miniature_aten
from support.command import finish, report_of, runner_here, start, steps_begun, visits_in, wait_for, write
from support.git import Repo
from support.miniature import costing
from support.miniature_aten import ANSWERS, DATE, NATIVE, edited

_FLAGS = Path("/proc/cpuinfo").read_text().split()
RUNNABLE = [name for name in ANSWERS if {"avx2": "avx2", "avx512": "avx512f"}.get(name, "sse2") in _FLAGS]


def ask(python, name):
    command = [python, "-c", f"import torch; print(torch._C.answer({name!r}))"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def build(repo, files):
    pins = json.loads(runner_here("build", repo.commit_aside("refs/heads/topic", "main", files), "--json").out)
    assert pins["route"] == "patch"
    return pins


def changed_answers(repo, files):
    python = build(repo, files)["environment"]
    answers = {name: int(ask(python, name).stdout) for name in RUNNABLE}
    return {name: answer for name, answer in answers.items() if answer != ANSWERS[name]}


def refusal(repo, files):
    """With a pinned route, so that the run stops where it would go on to a full compile."""
    commit = repo.commit_aside("refs/heads/topic", "main", files)
    words = ("--matrix=work.yaml",)
    write(Path("pins.json"), runner_here("pin", "--base=nightly", "--head", commit, *words).out)
    return runner_here("ab", "--pins=pins.json", *words, code=3).err


def test_every_way_into_the_changed_code_reaches_the_new_one(nightly):
    widths = {"default": 1, "avx2": 8, "avx512": 16}
    kernel = edited(nightly, "cpu/ScaleKernel.cpp", "* 10", "* 11")
    assert changed_answers(nightly, kernel) == {name: 11 * widths[name] for name in RUNNABLE if name in widths}
    assert changed_answers(nightly, edited(nightly, "Plain.cpp", "4", "5")) == {"plain": 5}
    assert changed_answers(nightly, edited(nightly, "Hidden.cpp", "20", "21")) == {"calling": 321}
    assert changed_answers(nightly, edited(nightly, "Hidden.cpp", "300", "400")) == {"calling": 420}
    # It calls two functions that the wheel does not export.
    assert changed_answers(nightly, edited(nightly, "Caller.cpp", "+ inst", "* inst")) == {"calling": 6000}


def test_a_header_recompiles_its_includers_so_layouts_and_inline_functions_agree(nightly):
    layout = edited(nightly, "Shape.h", "int rows = 2,", "int depth = 9, rows = 4,")
    assert changed_answers(nightly, layout) == {"shape": 1214}
    assert build(nightly, layout)["recompiled"] == [f"{NATIVE}Area.cpp", f"{NATIVE}Perimeter.cpp"]
    assert changed_answers(nightly, edited(nightly, "Shape.h", "rows * shape", "rows + shape")) == {"shape": 510}


def test_a_function_starts_where_the_wheels_does_in_its_page_whatever_grows_before_it(nightly):
    grown = edited(nightly, "Hidden.cpp", "return 20;", 'asm(".fill 203, 1, 0x90"); return 20;')
    (lib,) = Path(build(nightly, grown)["environment"]).parents[1].glob("lib/*/site-packages/torch/lib")
    tables = [subprocess.check_output(["nm", lib / f"libtorch_{name}.so"], text=True) for name in ("cpu", "patch")]
    for function in ("hidden_helper", "instantiated"):
        wheel, patch = (re.search(rf"(...) . \w+{function}", table)[1] for table in tables)
        assert wheel == patch


def test_new_and_deleted_files_are_followed_and_what_was_removed_never_runs(nightly):
    moved = {f"{NATIVE}Plain.cpp": None, f"{NATIVE}Moved.cpp": edited(nightly, "Plain.cpp", "4", "6").popitem()[1]}
    assert changed_answers(nightly, moved) == {"plain": 6}
    python = build(nightly, {f"{NATIVE}Hidden.cpp": None, f"{NATIVE}cpu/ScaleKernel.cpp": None})["environment"]
    assert "removes at::native::" in ask(python, "calling").stderr
    assert "removes at::native::DispatchStub" in ask(python, "default").stderr
    commit = nightly.commit({f"{NATIVE}cpu/Width.h": None})
    assert "Width.h" in runner_here("build", commit, code=3).err.partition("Compiling the change failed")[2]


@pytest.mark.parametrize(
    ("file", "old", "new", "words"),
    [
        ("Helpers.cpp", "7", "8", "Helpers.cpp shares the variable at::native::limit"),
        (
            "Plain.cpp",
            "API int",
            "}\nnamespace at { int enrol(); }\nint id = at::enrol();\nnamespace at::native { API int",
            "Plain.cpp calls at::enrol when torch is loaded",
        ),
        ("Plain.cpp", "return 4", "int absent(); return absent()", "Plain.cpp needs at::native::absent()"),
        ("Plain.cpp", "#include", "#include <xnnpack.h>\n#include", "Plain.cpp needs the header xnnpack.h"),
    ],
)
def test_a_trap_that_only_the_compiled_code_shows_rules_the_patch_out(nightly, file, old, new, words):
    assert words in refusal(nightly, edited(nightly, file, old, new))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"link_flags": ["-Wl,-Bsymbolic"]}, "-Bsymbolic"),
        ({"link_flags": ["-s"]}, "no symbol table"),
        ({"capabilities": {"DEFAULT": [], "AVX2": [], "AVX512": [], "AMX": ["-DAMX=AVX2_"]}}, "for AMX too"),
    ],
)
def test_so_does_a_wheel_that_was_linked_in_another_way(aten, tmp_path, options, words):
    aten.commit(edited(aten, "Stub.h", "AVX2, AVX512;", "AVX2, AVX512, AVX2_;"))
    aten.nightly(DATE, more=miniature_aten.library(aten, tmp_path / "objects", **options))
    assert words in refusal(aten, edited(aten, "cpu/ScaleKernel.cpp", "* 10", "* 11"))


_TOO_EARLY = {
    "hidden function": ("int start() { return 1; }", "int start(); int kept = start();", "another file calls start"),
    "exported function": (
        "API int start() { return 1; }",
        "API int start(); int kept = start();",
        "another file calls start",
    ),
    "inline variable": (
        "int seed(); struct API Limits { static inline int most = seed() + 1; }; int most() { return Limits::most; }",
        "int seed() { return 0; }",
        "Limits::most when torch is loaded",
    ),
    "registry": (
        "extern API int entries; static struct Entry { Entry() { entries += 1; } } entry;",
        "API int entries;",
        "uses entries when torch is loaded",
    ),
}
_COUNTER = "namespace %s { struct Counter { int next() const { static int n; return ++n; } }; }"


@pytest.mark.parametrize("trap", [*_TOO_EARLY, "at::native", "sdp"])
def test_state_that_the_rest_of_the_wheel_sets_up_or_shares_rules_the_patch_out(aten, tmp_path, trap):
    changed, other, words = _TOO_EARLY.get(trap) or (
        f"{_COUNTER % trap} int one() {{ return {trap}::Counter().next() + 1; }}",
        f"{_COUNTER % trap} int two() {{ return {trap}::Counter().next(); }}",
        f"shares the variable {trap}::Counter::next",
    )
    header = "#include <ATen/native/Stub.h>\n"
    aten.commit({f"{NATIVE}Changed.cpp": header + changed, f"{NATIVE}Other.cpp": header + other})
    aten.nightly(DATE, more=miniature_aten.library(aten, tmp_path / "objects"))
    assert words in refusal(aten, edited(aten, "Changed.cpp", "1;", "2;"))


@pytest.mark.parametrize("attribute", ["", "__attribute__((cold))", "__attribute__((hot))"])
@pytest.mark.parametrize("has_only_templates", [False, True])
def test_a_template_is_replaced_wherever_the_linker_put_it(aten, tmp_path, attribute, has_only_templates):
    """The symbol table lists the files with an initialiser first, whatever their place in the link."""
    initialiser = "#include <cstdlib>\nstatic int value = std::rand(); __attribute__((noipa, used)) static void f() {}"
    hidden = edited(aten, "Hidden.cpp", "T instantiated(", f"{attribute} T instantiated(")
    helper = "int hidden_helper() { return 20; }"
    if has_only_templates:
        hidden = {path: text.replace(helper, "") for path, text in hidden.items()}
        hidden[f"{NATIVE}Rest.cpp"] = f"namespace at::native {{ {helper} }}"
    aten.commit({**hidden, f"{NATIVE}Early.cpp": initialiser, f"{NATIVE}Late.cpp": initialiser})
    aten.nightly(DATE, more=miniature_aten.library(aten, tmp_path / "objects"))
    assert changed_answers(aten, edited(aten, "Hidden.cpp", "300", "400")) == {"calling": 420}


def test_after_a_late_refusal_the_next_route_is_announced_with_its_bias_and_taken(nightly):
    commit = nightly.commit(edited(nightly, "Helpers.cpp", "7", "8"))
    words = ("--base=nightly", "--head", commit, "--matrix=work.yaml", "--out=run")
    process = start("ab", *words)
    told = []
    for line in process.stderr:
        told.append(line)
        if line.startswith("Compiling torch at"):
            break
    process.terminate()
    finish(process, code=None)
    after = "".join(told).partition("The next route is taken instead")[2]
    assert all(
        part in after for part in ("route source", "at::native::limit", "A wheel is compared", "Compiling torch")
    )


def test_a_mistake_in_the_change_is_shown_and_starts_no_full_compile(nightly):
    error = runner_here("build", nightly.commit(edited(nightly, "Plain.cpp", "4;", "four;")), code=3).err
    assert "Plain.cpp:3" in error
    assert "route source" not in error


def test_a_worker_whose_torch_does_not_use_the_patch_is_stopped(nightly):
    commit = nightly.commit(edited(nightly, "Plain.cpp", "4", "5"))
    site = next(
        Path(json.loads(runner_here("build", commit, "--json").out)["environment"]).parents[1].glob("lib/*/site-*")
    )
    words = ("run", "--build", commit, "--matrix=work.yaml")
    early = runner_here(*words, f"--env=LD_PRELOAD={site}/torch/lib/libtorch_cpu.so", code=3)
    assert "still uses the wheel's own" in early.err
    (site / "torch_ab_patch.pth").unlink()
    assert f"does not run the recompiled {NATIVE}Plain.cpp" in runner_here("build", commit, code=3).err


def test_the_report_says_what_was_recompiled_and_that_nothing_changed_in_it(nightly):
    commit = nightly.commit(
        edited(nightly, "Plain.cpp", "return 4", "\n#ifdef __aarch64__\nreturn 5;\n#endif\nreturn 4")
    )
    result = runner_here("ab", "--base=nightly", "--head", commit, "--matrix=work.yaml", "--budget=15", "--out=run")
    assert "The system's compiler takes its place" in result.err
    assert len(steps_begun(result.err, "Installing")) == 1
    report = report_of("run")
    assert [(b["route"], b["patch"]["recompiled"]) for b in report["builds"]] == [("patch", [f"{NATIVE}Plain.cpp"])] * 2
    assert report["builds"][0]["patch"]["replaced"] > 0
    markdown = Path("run/speedup.md").read_text()
    assert "native/Plain.cpp. From the unchanged source, 1 of 1 functions" in markdown
    assert "compiles to the same code as before" in markdown


def test_a_compiler_other_than_the_wheels_is_named_in_the_report(aten, tmp_path):
    aten.commit({"torch/__init__.py": (aten.path / "torch/__init__.py").read_text().replace("GCC 12.2", "GCC 4.8")})
    aten.nightly(DATE, more=miniature_aten.library(aten, tmp_path / "objects"))
    commit = aten.commit(edited(aten, "Plain.cpp", "4", "5"))
    runner_here("ab", "--base=nightly", "--head", commit, "--matrix=work.yaml", "--budget=15", "--out=run")
    assert "The wheel's compiler (GCC 4.8) could not be had" in Path("run/speedup.md").read_text()


def test_a_worktree_is_resumed_and_repeated_after_the_checkout_and_the_cache_are_gone(nightly, tmp_path, empty_cache):
    nightly.commit({"torch/csrc/other.cpp": ""})
    nightly.git("clone", f"file://{nightly.path}", tmp_path / "mine")
    mine = Repo(tmp_path / "mine")
    mine.commit(edited(mine, "Plain.cpp", "4", "5"))
    for name, text in {**edited(mine, "Hidden.cpp", "20", "21"), **costing(300), "torch/new.py": "A = 1\n"}.items():
        write(mine.path / name, text)
    stmt = "torch.work(); torch._C.answer('plain') + torch._C.answer('calling')"
    process = start("ab", "--base=nightly", "--head=worktree:mine", "--stmt", stmt, "--out=run")
    wait_for(lambda: visits_in("run") or process.poll() is not None)
    process.terminate()
    finish(process, code=130)
    shutil.rmtree(mine.path)
    shutil.rmtree(empty_cache)
    runner_here("resume", "run", code=4)
    first = report_of("run")
    assert "carried onto nightly:2026-12-01" in Path("run/speedup.md").read_text().splitlines()[0]
    assert str(tmp_path) not in Path("run/speedup.md").read_text()
    runner_here(*shlex.split(first["command"])[1:], "--out=again", code=4)
    for report in (first, report_of("again")):
        (row,) = report["rows"]
        assert (row["verdict"], row["outputs"], row["max_error"]) == ("slower", "differ", 2)
        assert report["builds"][1]["patch"]["laid_over"] == ["torch/cost.py", "torch/new.py"]


def test_a_further_edit_compiles_only_what_it_touches_and_leaves_the_wheel_alone(nightly):
    edits = {**edited(nightly, "Plain.cpp", "4", "5"), **edited(nightly, "Hidden.cpp", "20", "21")}
    assert "Compiling 4 objects" in runner_here("build", nightly.commit(edits)).err
    assert "Compiling 1 object " in runner_here("build", nightly.commit(edited(nightly, "Plain.cpp", "5", "6"))).err
    python_only = runner_here("build", nightly.commit(costing(200))).err
    assert not any(word in python_only for word in ("Compiling", "Linking", "Installing"))
    plain = json.loads(runner_here("build", "nightly", "--json").out)
    probe = "import torch; print(torch._C.answer('plain'), torch.cost.SECONDS)"
    assert plain["from_cache"]
    assert subprocess.check_output([plain["environment"], "-c", probe], text=True).split() == ["4", "0.0001"]


def test_a_deleted_python_file_cannot_be_imported(upstream):
    upstream.commit({"torch/old.py": ""})
    upstream.nightly(DATE)
    python = build(upstream, {"torch/old.py": None})["environment"]
    result = subprocess.run([python, "-c", "import torch.old"], capture_output=True, text=True, check=False)
    assert "No module named 'torch.old'" in result.stderr


def test_fbgemms_headers_come_from_the_submodule_of_the_wheels_commit(aten, tmp_path):
    fbgemm = Repo(tmp_path / "fbgemm")
    fbgemm.commit({"include/fbgemm/Fbgemm.h": "namespace fbgemm { constexpr int pinned = 41; }\n"})
    aten.git("submodule", "add", f"file://{fbgemm.path}", "third_party/fbgemm")
    aten.commit()
    aten.nightly(DATE, more=miniature_aten.library(aten, tmp_path / "objects"))
    fbgemm.commit({"include/fbgemm/Fbgemm.h": "#error a later version\n"})
    ((path, text),) = edited(aten, "Plain.cpp", "return 4", "return fbgemm::pinned").items()
    assert changed_answers(aten, {path: f"#include <fbgemm/Fbgemm.h>\n{text}"}) == {"plain": 41}
