"""What spares a change the full compile: files that are only copied, and those that are left out."""

import pytest

from runner.builds.patch import paths
from runner.builds.patch.comments import differ_only_in_comments
from runner.model.build import FOR_ANOTHER_DEVICE, LEFT_OUT_ON_REQUEST, ONLY_COMMENTS
from support.command import write
from support.git import Repo
from support.miniature import costing, kernel
from support.miniature_aten import DATE, NATIVE, add_aten, edited
from support.routes import branch, diff_of, laid_over, pinned, preview, recompiled

PLAIN, KERNEL = f"{NATIVE}Plain.cpp", "torch/csrc/kernel.cpp"
SOURCES = {
    "c10/core/Scalar.h": "int scalar(); // Old.\n",
    "c10/core/Scalar.cpp": "#include <c10/core/Scalar.h>\n",
    "c10/util/Half.h": "int half;\n",
    f"{NATIVE}Halves.cpp": "#include <c10/util/Half.h>\n",
    "torch/csrc/api/include/torch/nn.h": "int nn;\n",
    "torch/csrc/api/src/nn.cpp": "#include <torch/nn.h>\n",
    "torch/csrc/inductor/cpp_prefix.h": "#include <ATen/native/Shape.h>\n",
    "torch/_inductor/codecache.py": 'PREFIX = "#include <torch/csrc/inductor/cpp_prefix.h>"\n',
    f"{NATIVE}native_functions.yaml": "- func: add\n",
    f"{NATIVE}mkldnn/Utils.h": "#include <ideep/tensor.hpp>\n",
    f"{NATIVE}LinearAlgebra.cpp": "#include <ATen/native/mkldnn/Utils.h>\n",
}


@pytest.fixture
def aten(upstream):
    add_aten(upstream)
    upstream.commit(SOURCES)
    upstream.nightly(DATE)
    return upstream


def test_copies_are_laid_over_and_other_devices_and_comments_are_left_out_and_named(aten):
    copied = [
        "functorch/einops/rearrange.py",
        "torch/_dynamo/graph_break_registry.json",
        "torch/_export/serde/schema.yaml",
        "torch/_inductor/codegen/aoti_runtime/interface.cpp",
        "torch/_inductor/codegen/cpp_prefix.h",
        "torch/_inductor/codegen/hip/__init__.py",
        "torch/csrc/inductor/cpp_prefix.h",
    ]
    for_other_devices = [
        "aten/src/ATen/cpu/vec/vec128/vec128_convert.h",
        f"{NATIVE}cuda/Scale.cu",
        f"{NATIVE}kleidiai/kai_kernels.cpp",
        f"{NATIVE}mps/operations/Pad.mm",
        "c10/cuda/CMakeLists.txt",
        "c10/metal/utils.h",
        "c10/xpu/XPUStream.cpp",
        "torch/csrc/distributed/c10d/ProcessGroupNCCL.cpp",
        "torch/csrc/mps/Module.cpp",
        "torch/csrc/xpu/Module.cpp",
    ]
    comments = {
        "c10/core/Scalar.h": "/* New,\n   and longer. */\nint scalar();\n",
        f"{NATIVE}native_functions.yaml": "# Why.\n- func: add\n",
    }
    new_code = dict.fromkeys([*copied, *for_other_devices, "tools/nightly.py"], "int edited;\n")
    commit = branch(aten, {**new_code, **comments, **edited(aten, "Shape.h", "2", "3")})
    head = pinned("nightly", commit)[1]
    assert recompiled(head) == [f"{NATIVE}Area.cpp", f"{NATIVE}Perimeter.cpp"]
    assert laid_over(head) == [f"{NATIVE}Shape.h", *copied]
    reasons = {**dict.fromkeys(for_other_devices, FOR_ANOTHER_DEVICE), **dict.fromkeys(comments, ONLY_COMMENTS)}
    assert head["left_out"] == reasons
    assert f"Left out (edits to comments): {NATIVE}native_functions.yaml, c10/" in preview("nightly", commit)


@pytest.mark.parametrize("header", ["c10/core/Scalar.h", "c10/util/Half.h", "torch/csrc/api/include/torch/nn.h"])
def test_a_header_outside_native_that_the_wheel_was_compiled_from_is_not_just_laid_over(aten, header):
    assert pinned("nightly", branch(aten, {header: "int edited;\n"}))[1]["route"] == "source"


def test_torchscripts_fuser_counts_on_the_cpu_despite_its_folder():
    assert not paths.is_for_another_device("torch/csrc/jit/codegen/cuda/interface.cpp", "cpu", "x86_64")


def test_kleidiai_counts_where_it_is_compiled_in():
    file = f"{NATIVE}kleidiai/kai_kernels.cpp"
    assert not (paths.is_irrelevant(file) or paths.is_for_another_device(file, "cpu", "aarch64"))
    assert paths.obstacle(file, "cpu")


def test_a_conflict_in_code_for_another_device_does_not_stop_the_change_from_being_carried(aten):
    commit = branch(aten, {f"{NATIVE}cuda/Scale.cu": "int mine;\n", **costing(7)})
    aten.commit({f"{NATIVE}cuda/Scale.cu": "int theirs;\n", **kernel("0")})
    aten.nightly("2026-12-02")
    head = pinned("nightly", commit)[1]
    assert (laid_over(head), list(head["left_out"])) == (["torch/cost.py"], [f"{NATIVE}cuda/Scale.cu"])


def test_the_dry_run_knows_that_a_file_with_onednn_cannot_be_patched(aten):
    file = f"{NATIVE}LinearAlgebra.cpp"
    told = preview("nightly", branch(aten, {file: SOURCES[file] + "int edited;\n"}))
    assert all(part in told for part in ("route source", f"{file} needs oneDNN's header", "--leave-out PATH"))


@pytest.mark.parametrize("base", ["nightly", "merge-base"])
def test_a_file_that_is_left_out_on_request_is_as_the_base_has_it(aten, base):
    commit = branch(aten, {**kernel("7"), **costing(7), **edited(aten, "Plain.cpp", "4", "5")})
    head = pinned(base, commit, words=["--leave-out=torch/csrc/", "--leave-out", "./torch/cost.py"])[1]
    assert (recompiled(head), laid_over(head), head["commit"]) == ([PLAIN], [], commit)
    assert head["left_out"] == dict.fromkeys(["torch/csrc", "torch/cost.py"], LEFT_OUT_ON_REQUEST)


def test_a_full_compile_lacks_the_file_too(aten):
    commit = branch(aten, {**kernel("7"), **costing(7)})
    head = pinned("merge-base", commit, words=["--leave-out=torch/cost.py", "--from-source"])[1]
    assert head["recipe"]["torch"]["commit"] == head["change"]["commit"]
    assert (KERNEL in diff_of(head), "cost.py" in diff_of(head)) == (True, False)


def test_leave_out_takes_paths_as_a_shell_completes_them_and_refuses_a_typo(aten, tmp_path, monkeypatch):
    aten.git("clone", f"file://{aten.path}", tmp_path / "mine")
    mine = Repo(tmp_path / "mine")
    for name, text in {**kernel("7"), **costing(7), "test/test_private.py": ""}.items():
        write(mine.path / name, text)
    mine.git("add", "--all")
    monkeypatch.chdir(mine.path / "torch")
    for typed in ("csrc/kernel.cpp", KERNEL, mine.path / KERNEL):
        head = pinned("nightly", "worktree:.", words=["--leave-out", typed])[1]
        assert (laid_over(head), head["left_out"]) == (["torch/cost.py"], {KERNEL: LEFT_OUT_ON_REQUEST})
        assert [line for line in diff_of(head).splitlines() if line.startswith("diff")] == [
            "diff --git a/torch/cost.py b/torch/cost.py"
        ]
    assert "torch/csr is no part of the change" in preview("nightly", "worktree:.", "--leave-out=torch/csr", code=2)
    assert "has an empty path" in preview("nightly", "worktree:.", "--leave-out=", code=2)
    assert "needs a head with source code" in preview("nightly", "nightly", "--leave-out=torch", code=2)


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        ("a.cpp", "int a; // one\n", "/* two\n lines */\n\n  int  a;\r\n"),
        ("a.cpp", "int a = 1'000; // it's\n", "int a = 1'000; // its\n"),
        ("a.h", "#define A \\\n  1 /* a */\n", "#define A 1\n"),
        ("a.cu", "char c = '\"'; // a\n", "char c = '\"'; // b\n"),
        ("CMakeLists.txt", "set(A 1) # a\n", "#[[ b\n c ]]\nset(A 1)\n"),
        ("gen.py", "a = 1  # a\n", "a = 1\n"),
        ("a.cpp", "f(a, b);\n#if A\n", "\ufefff(\n    a,\n    b);\n#if A\n"),
        ("pyproject.toml", "[tool.ruff]\nline-length = 88\n", "[tool.ruff]\nline-length = 99\n"),
    ],
)
def test_edits_to_comments_are_recognised(path, old, new):
    assert differ_only_in_comments(path, old.encode(), new.encode())


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        ("a.cpp", 'f("http://a");', 'f("http://b");'),
        ("a.cpp", 'f("a b");', 'f("a  b");'),
        ("a.cpp", 'f(R"x(" // a\n)x");', 'f(R"x(" // b\n)x");'),
        ("a.cpp", "// a\nint b;", "// a \\\nint b;"),
        ("a.cpp", "/* a */ int b; /* c */", "/* a  int b; /* c */"),
        ("a.cpp", "int b;", "// int b;"),
        ("a.cpp", "a - -b;", "a --b;"),
        ("a.cpp", "#include <a//b.h>", "#include <a//c.h>"),
        ("a.cpp", "// ${one}", "// ${other}"),
        ("a.h", "#define A \\\n 1\n", "#define A \\\n\n 1\n"),
        ("a.h", "#define A(x) 1", "#define A/**/(x) 1"),
        ("a.cmake", 'file(WRITE a "\n#include <a>")', 'file(WRITE a "\n#include <b>")'),
        ("a.yaml", "- f: |\n    # a\n", "- f: |\n    # b\n"),
        ("gen.py", "a = '# a'", "a = '# b'"),
        ("version.txt", "# a", "# b"),
        ("a.h", "#define A 1\n+ 2\n", "#define A 1 + 2\n"),
        ("a.h", "#include <a>\nint b;", "#include <a> int b;"),
        ("a.h", "#define A (x)", "#define A(x)"),
        ("pyproject.toml", "[tool.scikit-build]\na = 1\n", "[tool.scikit-build]\na = 2\n"),
    ],
)
def test_what_only_looks_like_one_is_a_change(path, old, new):
    assert not differ_only_in_comments(path, old.encode(), new.encode())
