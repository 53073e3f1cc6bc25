"""Which route a change takes, against real git repositories. Nothing is compiled."""

import pytest

from support.command import runner_here, write
from support.git import Repo
from support.miniature import costing, kernel
from support.miniature_aten import NATIVE, add_aten, edited
from support.routes import branch, diff_of, pinned, preview, recompiled

DATE = "2026-12-01"
PLAIN = f"{NATIVE}Plain.cpp"


@pytest.fixture
def aten(upstream):
    add_aten(upstream)
    upstream.commit(dict.fromkeys(["third_party/miniz/miniz.c", "tools/setup_helpers/cmake.py"], "old\n"))
    upstream.cut = upstream.git("rev-parse", "main")
    upstream.nightly(DATE)
    return upstream


@pytest.fixture
def mine(aten, tmp_path):
    aten.commit(kernel("0"))
    aten.git("clone", f"file://{aten.path}", tmp_path / "mine")
    return Repo(tmp_path / "mine")


def faster(repo):
    return edited(repo, "Plain.cpp", "return 4", "return 5")


def test_other_peoples_commits_are_measured_only_with_exact_and_both_sides_get_the_files(aten):
    aten.commit({**edited(aten, "cpu/Width.h", "16", "32"), "test/test_a.py": "", ".github/ci.yml": ""})
    commit = branch(aten, faster(aten))
    assert [recompiled(build) for build in pinned("nightly", commit)] == [[PLAIN]] * 2
    base, head = pinned("nightly", commit, words=["--exact"])
    assert recompiled(base) == recompiled(head) == [PLAIN, f"{NATIVE}cpu/ScaleKernel.cpp"]
    assert f"measured too. They change {NATIVE}cpu/Width.h" in head["notes"][0]
    assert [b["recipe"]["recompiled"]["commit"] for b in (base, head)] == [aten.cut, commit]
    assert (base["route"], base["pinned_spec"], head["route"], head["carried_onto"]) == (
        "patch",
        f"nightly:{DATE}",
        "patch",
        "",
    )


def test_a_checkout_of_main_without_edits_has_no_change(mine):
    head = pinned("nightly", "worktree:mine")[1]
    assert (head["route"], head["recipe"]["overlay"], recompiled(head)) == ("patch", None, [])


@pytest.mark.parametrize("base", ["nightly", "merge-base"])
def test_only_a_branchs_own_change_is_carried_onto_the_nightly(aten, base):
    aten.commit({**kernel("0"), **edited(aten, "Hidden.cpp", "20", "21"), **costing(900)})
    commit = branch(aten, {**faster(aten), "test/test_a.py": ""})
    base_build, head = pinned(base, commit)
    assert (base_build["pinned_spec"], head["carried_onto"], head["commit"]) == (
        f"nightly:{DATE}",
        f"nightly:{DATE}",
        commit,
    )
    assert recompiled(base_build) == recompiled(head) == [PLAIN]
    assert head["recipe"]["overlay"] is None
    assert [line for line in diff_of(head).splitlines() if line.startswith("+++")] == [f"+++ b/{PLAIN}"]
    assert [b["route"] for b in pinned(base, commit, words=["--exact"])][1] == "source"


def test_a_branch_from_before_the_nightly_keeps_the_nightlys_later_edits_to_its_file(aten):
    commit = branch(aten, edited(aten, "Hidden.cpp", "(int);", "(int value);"))
    aten.commit({**kernel("0"), **edited(aten, "Hidden.cpp", "20", "21")})
    aten.nightly("2026-12-02")
    head = pinned("nightly", commit)[1]
    assert head["carried_onto"] == "nightly:2026-12-02"
    assert " int hidden_helper() { return 21; }" in diff_of(head)


@pytest.mark.parametrize("base", ["nightly", "merge-base"])
@pytest.mark.parametrize("asks_github", [True, False])
def test_a_ghstack_pr_is_carried_without_the_prs_below(aten, github, monkeypatch, base, asks_github):
    aten.commit(kernel("0"))
    below = branch(aten, edited(aten, "Hidden.cpp", "20", "21"), "refs/heads/gh/me/2/base")
    commit = aten.commit_aside("refs/pull/7/head", below, faster(aten))
    github.base_refs[7] = "gh/me/2/base"
    if not asks_github:
        aten.git("update-ref", "refs/heads/gh/me/2/head", commit)
        monkeypatch.delenv("GITHUB_API_URL")
    head = pinned(base, "pr:7")[1]
    assert recompiled(head) == [PLAIN]
    assert pinned(f"nightly:{DATE}", head["pinned_spec"])[1]["recipe"] == head["recipe"]


def test_a_conflict_a_head_on_main_and_a_change_that_has_landed_take_the_next_route(aten):
    landed = branch(aten, {**edited(aten, "Hidden.cpp", "20", "21")}, "refs/heads/landed")
    conflicting = branch(aten, faster(aten))
    aten.commit({**kernel("0"), **edited(aten, "Plain.cpp", "4", "6"), **edited(aten, "Hidden.cpp", "20", "21")})
    aten.nightly("2026-12-02")
    aten.commit(kernel("1"))
    on_main = aten.commit(edited(aten, "Plain.cpp", "6", "7"))
    for commit, words in ((conflicting, f"conflicts in {PLAIN}"), (on_main, "kernel.cpp"), (landed, "has that change")):
        told = preview("nightly", commit)
        assert all(part in told for part in ("route source", words, "A wheel is compared with a source build")), told
    # The merge base is in an older nightly, on which it applies.
    assert [b["torch"] for b in pinned("merge-base", conflicting)] == ["2.9.0.dev20261201+cpu"] * 2


@pytest.mark.parametrize(
    ("path", "words"),
    [
        (f"{NATIVE}native_functions.yaml", "is an input of the code generator"),
        (f"{NATIVE}ufunc/add.h", "is an input of the code generator"),
        ("tools/autograd/derivatives.yaml", "is an input of the code generator"),
        ("cmake/Codegen.cmake", "is part of the build system"),
        ("CMakeLists.txt", "is part of the build system"),
        ("third_party/miniz/miniz.c", "belongs to a submodule"),
        ("c10/core/Scalar.cpp", "is neither copied into the wheel"),
        ("tools/setup_helpers/cmake.py", "is part of the build system"),
        (f"{NATIVE}Shared.h", "is included by aten/src/ATen/Entry.cpp"),
        (f"{NATIVE}Stub.h", "is included by aten/src/ATen/Entry.cpp"),
        (f"{NATIVE}elsewhere/New.cpp", "is not known to be compiled"),
        (PLAIN, "has a TORCH_LIBRARY_IMPL"),
    ],
)
def test_what_cannot_be_patched_is_named_and_compiled(aten, path, words):
    told = preview("nightly", branch(aten, {path: "TORCH_LIBRARY_IMPL(aten, CPU, m) {}\n"}))
    assert f"{path} {words}" in told
    assert "route source" in told


def test_a_moved_submodule_and_a_header_with_too_many_includers_are_compiled(aten):
    aten.commit({f"{NATIVE}Op{n}.cpp": "#include <ATen/native/Shape.h>\n" for n in range(30)})
    aten.nightly("2026-12-02")
    told = preview("nightly", branch(aten, edited(aten, "Shape.h", "2", "3")))
    assert f"32 of them through {NATIVE}Shape.h" in told
    aten.git("update-index", "--cacheinfo", f"160000,{'1' * 40},third_party/tool")
    aten.git("commit", "--message", "Move it")
    assert "third_party/tool is a submodule" in preview("nightly", "git:main")


def test_a_header_that_cuda_includes_too_is_patched_only_for_the_cpu(aten):
    aten.commit({f"{NATIVE}cuda/Area.cu": "#include <ATen/native/Shape.h>\n"})
    aten.nightly("2026-12-02")
    commit = branch(aten, edited(aten, "Shape.h", "2", "3"))
    assert pinned("nightly", commit)[1]["route"] == "patch"
    assert "cuda/Area.cu, which is CUDA code" in preview("nightly", commit, "--device=cuda")
    kernel_edit = branch(aten, {f"{NATIVE}cuda/Area.cu": "int edited;\n"})
    assert "cuda/Area.cu is CUDA code" in preview("nightly", kernel_edit, "--device=cuda")


def test_rival_heads_and_their_base_all_get_the_same_files(aten):
    heads = [
        branch(aten, faster(aten)),
        branch(aten, edited(aten, "Hidden.cpp", "20", "21"), "refs/heads/b"),
        branch(aten, costing(5), "refs/heads/c"),
    ]
    assert [recompiled(build) for build in pinned("nightly", *heads)] == [[f"{NATIVE}Hidden.cpp", PLAIN]] * 4


def test_a_dry_run_gives_routes_cases_and_times_and_makes_nothing(aten, tmp_path, empty_cache):
    commit = branch(aten, faster(aten))
    told = runner_here("ab", "--base=nightly", "--head", commit, "--matrix=interp", "--dry-run", "--backend=local").out
    assert told.count("route patch") == 2
    assert all(part in told for part in (PLAIN, "104 cases", "(712, 712) -> (32, 32)", " to measure", "Why:"))
    assert not [*tmp_path.glob("results"), *empty_cache.glob("environments/*"), *empty_cache.glob("wheels/*")]


def test_a_worktree_has_every_kind_of_edit_and_is_never_written_to(mine):
    mine.commit(faster(mine))
    write(mine.path / "torch/staged.py", "")
    mine.git("add", "torch/staged.py")
    mine.git("update-index", "--assume-unchanged", "torch/cost.py")
    for name, text in {
        **costing(7),
        f"{NATIVE}Néw file.cpp": "",
        "notes.txt": "secret",
        "results/run.json": "secret",
        f"{PLAIN}.orig": "secret",
    }.items():
        write(mine.path / name, text)
    (mine.path / NATIVE / "Area.cpp").unlink()
    crlf = mine.path / NATIVE / "Hidden.cpp"
    crlf.write_bytes(crlf.read_bytes().replace(b"\n", b"\r\n"))
    before = {path: path.stat().st_mtime_ns for path in mine.path.rglob("*")}
    for base in ("nightly", "merge-base"):
        head = pinned(base, "worktree:mine/torch")[1]
        assert recompiled(head) == [f"{NATIVE}Area.cpp", f"{NATIVE}Néw file.cpp", PLAIN]
        assert sorted(head["recipe"]["overlay"]["files"]) == ["torch/cost.py", "torch/staged.py"]
        assert "secret" not in diff_of(head)
    assert {path: path.stat().st_mtime_ns for path in mine.path.rglob("*")} == before


def test_worktree_alone_is_the_configured_checkout_or_the_current_folders(mine, monkeypatch):
    write(mine.path / PLAIN, faster(mine)[PLAIN])
    monkeypatch.setenv("TORCH_AB_TORCH_REPO", "mine")
    configured = pinned("nightly", "worktree")[1]
    monkeypatch.delenv("TORCH_AB_TORCH_REPO")
    assert "is not a git checkout" in preview("nightly", "worktree", code=2)
    monkeypatch.chdir(mine.path / "aten")
    assert pinned("nightly", "worktree")[1]["change"] == configured["change"]
    assert recompiled(configured) == [PLAIN]


def test_a_worktree_that_cannot_be_patched_is_compiled_with_its_edits(mine):
    write(mine.path / "torch/csrc/kernel.cpp", "// edited\n")
    head = pinned("nightly", "worktree:mine")[1]
    assert (head["route"], head["recipe"]["torch"]["commit"]) == ("source", head["change"]["commit"])
    assert "+// edited" in diff_of(head)


def test_a_stale_submodule_is_named_and_a_conflict_is_refused(mine):
    mine.git("submodule", "update", "--init")
    Repo(mine.path / "third_party/tool").commit()
    write(mine.path / PLAIN, faster(mine)[PLAIN])
    head = pinned("nightly", "worktree:mine")[1]
    assert (head["route"], "third_party/tool" in head["notes"][0]) == ("patch", True)
    blob = mine.git("rev-parse", f"HEAD:{PLAIN}")
    mine.git("update-index", "--index-info", stdin=f"0 {'0' * 40}\t{PLAIN}\n100644 {blob} 2\t{PLAIN}\n")
    assert f"unresolved conflict in {PLAIN}" in preview("nightly", "worktree:mine", code=2)


def test_a_diff_gives_the_same_build_however_it_was_saved(aten, tmp_path):
    commit = branch(aten, {**faster(aten), **costing(7)})
    clean = aten.git("diff", "main", commit) + "\n"
    forms = {
        "clean": clean,
        "crlf": clean.replace("\n", "\r\n"),
        "bom": "\ufeff" + clean,
        "no-last-newline": clean[:-1],
        "mail": aten.git("format-patch", "--stdout", "-1", commit),
        "no-prefix": aten.git("diff", "--no-prefix", "main", commit),
    }
    made = {}
    for name, text in forms.items():
        (tmp_path / name).write_bytes(text.encode())
        made[name] = pinned("nightly", f"patch:{name}")[1]
    assert recompiled(made["clean"]) == [PLAIN]
    assert {name: build["recipe"] for name, build in made.items()} == dict.fromkeys(forms, made["clean"]["recipe"])


@pytest.mark.parametrize("form", ["mails", "joined"])
def test_a_series_that_edits_files_and_then_moves_or_deletes_them_gives_its_last_tree(aten, tmp_path, form):
    first = branch(aten, {**faster(aten), **edited(aten, "Hidden.cpp", "20", "21")})
    moved = {PLAIN: None, f"{NATIVE}Moved.cpp": faster(aten)[PLAIN], f"{NATIVE}Hidden.cpp": None}
    second = aten.commit_aside("refs/heads/topic", first, moved)
    joined = f"{aten.git('diff', 'main', first)}\n{aten.git('diff', first, second)}\n"
    write(tmp_path / "series", joined if form == "joined" else aten.git("format-patch", "--stdout", f"main..{second}"))
    write(tmp_path / "whole", aten.git("diff", "main", second))
    assert pinned("nightly", "patch:series")[1]["change"] == pinned("nightly", "patch:whole")[1]["change"]


def test_a_diff_made_in_a_subfolder_warns_of_its_new_file(aten, tmp_path):
    commit = branch(aten, {f"{NATIVE}cpu/New.cpp": "int added;\n", "test/test_new.py": ""})
    write(tmp_path / "relative", aten.git("diff", f"--relative={NATIVE}", "main", commit))
    assert "adds cpu/New.cpp outside PyTorch's folders" in pinned("nightly", "patch:relative")[1]["notes"][0]


def test_a_worktree_has_the_files_that_git_was_told_to_overlook(mine):
    write(mine.path / ".git/info/exclude", "Scratch*\n")
    write(mine.path / NATIVE / "Scratch.cpp", "int added;\n")
    write(mine.path / NATIVE / "Scratch.o", "secret")
    mine.git("update-index", "--assume-unchanged", PLAIN)
    (mine.path / PLAIN).unlink()
    assert recompiled(pinned("nightly", "worktree:mine")[1]) == [PLAIN, f"{NATIVE}Scratch.cpp"]


@pytest.mark.parametrize(
    "include", ["#include <ATen/native/cpu/../Odd.h>", '#define HEADER "ATen/native/Odd.h"\n#include HEADER']
)
def test_a_header_is_followed_however_its_includer_names_it(aten, include):
    aten.commit({f"{NATIVE}Odd.h": "", f"{NATIVE}User.cpp": f"{include}\n"})
    aten.nightly("2026-12-02")
    assert recompiled(pinned("nightly", branch(aten, {f"{NATIVE}Odd.h": "int edited;\n"}))[1]) == [f"{NATIVE}User.cpp"]


def test_a_diff_that_cannot_be_used_is_refused_with_the_cause(aten, tmp_path):
    write(tmp_path / "empty", "")
    write(tmp_path / "prose", "Make it faster.\n")
    commit = branch(aten, faster(aten))
    write(tmp_path / "good", aten.git("diff", "main", commit) + "\n")
    write(tmp_path / "stale", aten.git("diff", "main", commit).replace("return 4", "return 3") + "\n")
    for name, words in (("empty", "is empty"), ("prose", "is not a diff"), ("stale", PLAIN), ("gone", "no file")):
        assert words in preview("nightly", f"patch:{name}", code=2)
    write(tmp_path / "coloured", aten.git("diff", "--color=always", "main", commit))
    assert "--no-color" in preview("nightly", "patch:coloured", code=2)
    assert "may have it already" in preview(commit, "patch:good", code=2)
    assert "can only be a --head" in preview("patch:good", "nightly", code=2)
    assert "which is not known" in runner_here("build", "patch:good", "--dry-run", code=2).err


@pytest.mark.parametrize("sends_ranges", [True, False])
def test_a_tag_with_another_commit_counts_only_if_its_files_are_the_wheels(aten, empty_cache, sends_ranges):
    aten.index.sends_ranges = sends_ranges
    shape = (aten.path / NATIVE / "Shape.h").read_text()
    guarded = f'#if !defined(TORCH_STABLE_ONLY)\n{shape}\n#else\n#error "No."\n#endif\n'
    aten.commit(kernel("0"))
    aten.wheel(aten.index.root / "cpu", "2.8.0+cpu", "1" * 40, more={"torch/include/ATen/native/Shape.h": guarded})
    aten.git("tag", "v2.8.0")
    assert [b["git_version"] for b in pinned("2.8.0", branch(aten, faster(aten)))] == ["1" * 40] * 2
    assert bool(list(empty_cache.glob("wheels/*"))) != sends_ranges
    aten.commit(edited(aten, "Shape.h", "2", "3"))
    aten.git("tag", "--force", "v2.8.0")
    told = preview("2.8.0", branch(aten, faster(aten)), code=2)
    assert all(part in told for part in ("The tag v2.8.0", f"{NATIVE}Shape.h"))
    assert "prune" not in told
