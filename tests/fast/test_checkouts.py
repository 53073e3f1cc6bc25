"""What counts as the user's change in each kind of checkout, and what is fetched for it. Nothing is compiled."""

import base64
import json
import re
import shutil

import pytest

from runner.services.remotes import OFFICIAL_URLS
from support.checkouts import FORK_URL, THEIR_FILE, UPSTREAM_URL, Project, state_of
from support.command import runner_here, write
from support.git import Repo
from support.miniature import costing
from support.miniature_aten import NATIVE, add_aten, edited

PLAIN = f"{NATIVE}Plain.cpp"


@pytest.fixture
def project(upstream, github, tmp_path, monkeypatch):
    add_aten(upstream)
    upstream.old_files = [upstream.git("rev-parse", f"{upstream.commit({'docs/old': text})}:docs/old") for text in "ab"]
    upstream.commit({"docs/old": None})
    monkeypatch.delenv("TORCH_AB_TORCH_REPO")
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
    return Project(upstream, tmp_path, lambda: upstream.nightly("2026-12-01"))


def faster(repo):
    return edited(repo, "Plain.cpp", "return 4", "return 5")


def pin(base="nightly", head="worktree:mine", code=0):
    return runner_here("pin", "--base", base, "--head", head, "--stmt=1", code=code)


def head_of(result):
    return json.loads(result.out)["builds"][1]


def files_of(build):
    diff = base64.b64decode(build["change"]["diff_base64"]).decode()
    return re.findall(r"(?m)^diff --git a/(\S+)", diff)


def test_the_checkout_is_described_as_a_reader_can_look_it_up(project, tmp_path):
    mine = project.checkout(tmp_path / "mine", "strict+fork", faster(project.upstream))
    commit = mine.git("rev-parse", "HEAD")
    assert head_of(pin())["checkout"] == {"branch": "topic", "commit": commit, "is_edited": False, "github": None}
    mine.git("push", "origin", "topic")
    mine.git("checkout", "--detach")
    write(mine.path / "torch/cost.py", costing(7)["torch/cost.py"])
    described = {"branch": "", "commit": commit, "is_edited": True, "github": "contributor/pytorch"}
    assert head_of(pin())["checkout"] == described


def test_scripts_and_results_are_no_edits(project, tmp_path):
    mine = project.checkout(tmp_path / "mine", "strict", {**faster(project.upstream), "benchmarks/old.py": ""})
    run_folders = [f"{folder}/{name}" for folder in ("results/a", "torch/results/a") for name in ("run.json", "a.py")]
    for name in ("bench.py", "staged.py", "tools/bench.py", f"{NATIVE}bench.py", "benchmarks/old.py", *run_folders):
        write(mine.path / name, "private = 1\n")
    mine.git("add", "staged.py")
    head = head_of(pin())
    assert head["checkout"]["is_edited"] is False
    assert set(files_of(head)) == {PLAIN}


class Wire:
    """What git's clients have asked of servers since this was made."""

    def __init__(self, folder, monkeypatch):
        self._packets, self._packs = folder / "packets", folder / "packs"
        self._packets.touch()
        self._packs.touch()
        monkeypatch.setenv("GIT_TRACE_PACKET", str(self._packets))
        monkeypatch.setenv("GIT_TRACE_PACKFILE", str(self._packs))

    @property
    def text(self):
        return self._packets.read_text(errors="replace")

    @property
    def objects(self):
        """Their number, from each pack's header."""
        counts = re.findall(rb"(?s)PACK\x00\x00\x00\x02(.{4})", self._packs.read_bytes())
        return sum(int.from_bytes(count, "big") for count in counts)


def cached_objects(cache):
    (clone,) = cache.glob("repositories/*")
    return set(Repo(clone).git("cat-file", "--batch-all-objects", "--batch-check=%(objectname)").split())


def add_commits(repo, number):
    tip, seconds = repo.git("log", "-1", "--format=%H %ct", "main").split()
    commit = f"commit refs/heads/main\ncommitter Somebody Else <a@b.invalid> {seconds} +0000\ndata 0\n"
    repo.git("fast-import", "--quiet", stdin=f"{commit}from {tip}\n\n" + f"{commit}\n" * (number - 1))


def go_offline(project):
    for repo in (project.upstream, project.fork):
        repo.path.rename(repo.path.with_name(f"{repo.path.name}-gone"))


def assert_only_the_users(result, *files):
    head = head_of(result)
    assert (head["route"], head["carried_onto"]) == ("patch", "nightly:2026-12-01"), head["reason"]
    assert files_of(head) == list(files or [PLAIN])


@pytest.mark.parametrize(
    "kind",
    [
        "strict",
        "strict+fork",
        "strict+blobless",
        "strict+fork+treeless",
        "strict+shallow",
        "strict+fork+shallow+blobless",
        "behind",
        "behind+treeless",
        "behind+fork+blobless",
        "behind+shallow",
    ],
)
def test_only_the_users_change_counts_and_the_checkout_is_only_read(project, tmp_path, monkeypatch, empty_cache, kind):
    project.upstream.commit_aside("refs/pull/123/head", "main", {"a": ""})
    mine = project.checkout(tmp_path / "mine", kind, faster(project.upstream), costing(7))
    before, wire = state_of(mine), Wire(tmp_path, monkeypatch)
    assert_only_the_users(pin(), PLAIN, "torch/cost.py")
    assert state_of(mine) == before
    assert "refs/pull/123" not in wire.text
    assert wire.text.count("upload-pack< command=ls-refs") <= wire.text.count("upload-pack< ref-prefix refs/heads/")
    assert not cached_objects(empty_cache).intersection(project.upstream.old_files)


@pytest.mark.parametrize("kind", ["strict", "strict+fork+shallow", "behind+fork+treeless"])
def test_a_ref_and_the_merge_base_start_at_the_same_commit(project, tmp_path, monkeypatch, kind):
    mine = project.checkout(tmp_path / "mine", kind, faster(project.upstream))
    monkeypatch.setenv("TORCH_AB_TORCH_REPO", "mine")
    before = state_of(mine)
    assert_only_the_users(pin(head="git:topic"))
    assert_only_the_users(pin("merge-base", "worktree"))
    exact = runner_here("pin", "--base=merge-base", "--head=git:topic", "--exact", "--stmt=1")
    assert json.loads(exact.out)["builds"][0]["commit"] == mine.start
    assert state_of(mine) == before


def test_a_prs_target_is_upstreams_main_and_not_the_checkouts(project, tmp_path, monkeypatch):
    project.checkout(tmp_path / "mine", "behind+fork")
    project.upstream.commit_aside("refs/pull/7/head", "main", faster(project.upstream))
    monkeypatch.setenv("TORCH_AB_TORCH_REPO", "mine")
    assert_only_the_users(pin(head="pr:7"))


@pytest.mark.parametrize("is_configured", [False, True])
def test_the_history_that_the_checkout_has_is_not_fetched_again(upstream, github, tmp_path, monkeypatch, is_configured):
    add_aten(upstream)
    add_commits(upstream, 1000)
    project = Project(upstream, tmp_path, lambda: upstream.nightly("2026-12-01"))
    project.checkout(tmp_path / "mine", "behind", faster(upstream))
    if not is_configured:
        monkeypatch.delenv("TORCH_AB_TORCH_REPO")
    wire = Wire(tmp_path, monkeypatch)
    result = pin()
    assert_only_the_users(result)
    assert 0 < wire.objects < 40
    assert f"Fetching commit {project.nightly[:10]}" in result.err


@pytest.mark.parametrize("position", ["strict", "behind"])
def test_a_shallow_history_is_deepened_only_as_far_as_main_meets_it(upstream, github, tmp_path, monkeypatch, position):
    add_aten(upstream)
    add_commits(upstream, 1000)
    project = Project(upstream, tmp_path, lambda: upstream.nightly("2026-12-01"))
    project.checkout(tmp_path / "mine", f"{position}+shallow", faster(upstream))
    add_commits(upstream, 70)
    monkeypatch.delenv("TORCH_AB_TORCH_REPO")
    wire = Wire(tmp_path, monkeypatch)
    assert_only_the_users(pin())
    assert 70 < wire.objects < 400


def test_a_shallow_clone_of_a_pushed_branch_gets_its_earlier_commits_from_the_fork(project, tmp_path):
    first = project.checkout(tmp_path / "first", "strict+fork", faster(project.upstream))
    first.commit(costing(7))
    first.commit(costing(8))
    first.git("push", "origin", "topic")
    mine = project.clone(tmp_path / "mine", {"fork", "shallow"}, "--branch=topic")
    mine.git("remote", "rename", "origin", "me")
    project.fork.path.rename(aside := tmp_path / "aside")
    assert "cannot be established" in pin(code=3).err
    aside.rename(project.fork.path)
    assert_only_the_users(pin(), PLAIN, "torch/cost.py")


def test_a_branch_that_a_blobless_clone_has_never_checked_out_comes_from_the_fork(project, tmp_path, monkeypatch):
    first = project.checkout(tmp_path / "first", "strict+fork", faster(project.upstream))
    first.git("push", "origin", "topic")
    mine = project.clone(tmp_path / "mine", {"fork", "blobless"})
    before = state_of(mine)
    monkeypatch.setenv("TORCH_AB_TORCH_REPO", "mine")
    assert_only_the_users(pin(head="git:origin/topic"))
    assert state_of(mine) == before


@pytest.mark.parametrize("names", [("origin",), ("upstream",), ("me", "meta"), ("upstream", "origin")])
def test_commits_on_ones_own_main_and_a_merge_of_main_are_told_apart(project, tmp_path, names):
    mine = project.clone(tmp_path / "mine", {"fork"})
    mine.commit(faster(mine))
    mine.git("pull", "--no-rebase", "--no-edit", UPSTREAM_URL, "viable/strict")
    mine.commit(costing(7))
    mine.git("push", "origin", "main")
    if names[0] != "origin":
        mine.git("remote", "rename", "origin", names[0])
    for name in names[1:]:
        mine.git("remote", "add", name, UPSTREAM_URL)
    assert_only_the_users(pin(), PLAIN, "torch/cost.py")


def test_a_fork_without_the_branch_nightly_is_enough(project, tmp_path):
    project.fork.git("update-ref", "-d", "refs/heads/nightly")
    mine = project.checkout(tmp_path / "mine", "strict+fork", faster(project.upstream))
    assert_only_the_users(pin())
    # Elsewhere than on GitHub, only its nightlies show that it is no mirror.
    mine.git("remote", "set-url", "origin", project.fork.path)
    assert_only_the_users(pin())
    assert_only_the_users(pin("merge-base"))


@pytest.mark.parametrize("is_on_github", [True, False])
def test_colleagues_commits_on_a_teams_main_are_not_the_users(project, tmp_path, is_on_github):
    mine = project.clone(tmp_path / "mine", {"fork"})
    mine.git("remote", "set-url", "origin", FORK_URL if is_on_github else project.fork.path)
    write(mine.path / THEIR_FILE, "int of_the_team;\n")
    mine.git("commit", "--all", "--author=A Colleague <colleague@example.invalid>", "--message=Ours")
    mine.git("push", "origin", "main")
    mine.git("checkout", "-b", "topic")
    mine.commit(faster(mine))
    result = pin()
    assert_only_the_users(result)
    assert "origin/main has other people's commits" in result.err


@pytest.mark.parametrize("has_filters", [True, False])
def test_a_mirror_that_is_current_is_the_only_server_asked(project, tmp_path, monkeypatch, has_filters):
    upstream = project.upstream
    text = (upstream.path / PLAIN).read_text() + "".join(f"// {number}\n" for number in range(500))
    upstream.git("checkout", "behind")
    mine = project.checkout(tmp_path / "mine", "behind", faster(upstream))
    upstream.git("checkout", "main")
    upstream.commit({f"{NATIVE}Long.cpp": text})
    mine.git("fetch", "upstream", "main")
    upstream.commit({f"{NATIVE}Long.cpp": f"{text}// More\n"})
    upstream.nightly("2026-12-02")
    upstream.git("config", "uploadpack.allowFilter", str(has_filters))
    mine.git("remote", "set-url", "upstream", upstream.path)
    mine.git("config", "--remove-section", f"url.file://{upstream.path}")
    result = pin()
    assert (head_of(result)["carried_onto"], files_of(head_of(result))) == ("nightly:2026-12-02", [PLAIN])
    assert "github.com" not in result.err


def test_a_repository_without_remotes_counts_the_commits_on_its_own_main(project, tmp_path):
    mine = Repo(shutil.copytree(project.upstream.path, tmp_path / "mine"))
    mine.git("reset", "--hard", project.nightly)
    mine.commit(faster(mine))
    write(mine.path / "torch/cost.py", "SECONDS = 1\n")
    head = head_of(pin())
    assert (files_of(head), head["notes"][:1]) == ([PLAIN, "torch/cost.py"], [])


def test_a_checkout_that_has_everything_needs_no_server(project, tmp_path, monkeypatch):
    mine = project.checkout(tmp_path / "mine", "strict", faster(project.upstream))
    mine.git("fetch", "upstream")
    wire = Wire(tmp_path, monkeypatch)
    result = pin()
    assert_only_the_users(result)
    assert ("Warning" in result.err, wire.text) == (False, "")


def test_offline_one_persons_commits_pass_with_a_warning_and_several_peoples_do_not(project, tmp_path):
    mine = project.checkout(tmp_path / "mine", "strict", faster(project.upstream))
    mine.git("fetch", "upstream", "nightly")
    go_offline(project)
    result = pin()
    assert_only_the_users(result)
    assert result.err.count(f"the change is taken to be 1 commit by tests after {mine.start[:10]}") == 1
    mine.git("update-ref", "-d", "refs/remotes/upstream/viable/strict")
    told = pin(code=3).err
    assert all(part in told for part in ("cannot be established", "Somebody Else, tests", "--base git:SHA"))


def test_the_cache_outlives_what_the_checkout_drops(project, tmp_path):
    mine = project.checkout(tmp_path / "mine", "strict", costing(7))
    pin()
    shutil.rmtree(mine.path)
    project.checkout(tmp_path / "mine", "behind+shallow", faster(project.upstream))
    assert_only_the_users(pin())


def test_a_diff_is_merged_with_the_files_that_it_was_made_from(project, tmp_path, monkeypatch):
    upstream = project.upstream
    lines = [f"A{number} = 0\n" for number in range(9)]
    upstream.commit({"torch/long.py": "".join(lines)})
    change = upstream.commit_aside("refs/heads/a", "main", {"torch/long.py": "".join(lines).replace("4 = 0", "4 = 1")})
    write(tmp_path / "a.patch", upstream.git("diff", "main", change))
    upstream.commit({"torch/long.py": "".join(lines).replace("2 = 0", "2 = 1")})
    upstream.nightly("2026-12-02")
    project.checkout(tmp_path / "mine", "strict").git("fetch", "upstream")
    monkeypatch.setenv("TORCH_AB_TORCH_REPO", "mine")
    assert files_of(head_of(pin(head="patch:a.patch"))) == ["torch/long.py"]


def test_what_no_build_reads_forces_no_compile(project, tmp_path):
    mine = project.checkout(tmp_path / "mine", "strict", faster(project.upstream))
    (mine.path / "setup.py").chmod(0o755)
    mine.commit()
    for name in ("tools/notes.txt", "torch/csrc/build.log", "aten/perf.data", "torchgen/try.py", "third_party/old/a.h"):
        write(mine.path / name, "private\n")
    (mine.path / "torch/data").symlink_to(tmp_path)
    assert_only_the_users(pin())


def test_an_unfinished_merge_is_refused_and_an_unfinished_rebase_is_named(project, tmp_path):
    mine = project.checkout(tmp_path / "mine", "strict", faster(project.upstream))
    mine.git("fetch", "upstream", "main")
    mine.git("merge", "--no-commit", "--no-ff", "FETCH_HEAD")
    assert "in the middle of a merge" in pin(code=2).err
    mine.git("merge", "--abort")
    mine.commit(costing(7))
    mine.git("-c", "sequence.editor=sed -i 1s/pick/edit/", "rebase", "--interactive", mine.start)
    assert_only_the_users(result := pin())
    assert any("in the middle of a rebase" in note for note in head_of(result)["notes"])


def test_in_a_checkout_a_ref_is_the_users_own_but_main_is_the_projects(project, tmp_path, monkeypatch):
    mine = project.checkout(tmp_path / "mine", "strict", faster(project.upstream))
    commit = mine.git("rev-parse", "HEAD")
    monkeypatch.chdir(mine.path / "torch")
    monkeypatch.setitem(OFFICIAL_URLS, "torch", f"file://{project.upstream.path}")
    for head in ("git:HEAD", "git:topic", commit[:10]):
        assert head_of(pin(head=head))["commit"] == commit
    assert head_of(pin(head="git:main"))["commit"] == project.tip


def test_a_colleagues_branch_below_the_users_is_named_with_the_base_that_leaves_it_out(project, tmp_path):
    mine = project.checkout(tmp_path / "mine", "strict", uncommitted=costing(7))
    mine.git("commit", "--all", "--author=A Colleague <colleague@example.invalid>", "--message=Theirs")
    theirs = mine.git("rev-parse", "HEAD")[:10]
    mine.commit(faster(project.upstream))
    note = f"The change includes 1 commit by another author, up to {theirs}."
    assert f"{note} To measure only what came after, use --base git:{theirs}." in head_of(pin())["notes"]


@pytest.mark.parametrize("head", ["worktree:mine", "git:HEAD"])
def test_a_branch_off_the_branch_nightly_is_patched_as_it_is(project, tmp_path, monkeypatch, head):
    mine = project.checkout(tmp_path / "mine", "strict")
    mine.git("fetch", "upstream", "nightly")
    mine.git("reset", "--hard", "FETCH_HEAD")
    mine.commit({**faster(project.upstream), **costing(7)})
    monkeypatch.setenv("TORCH_AB_TORCH_REPO", str(mine.path))
    words = "pin", "--base=nightly", f"--head={head}", "--stmt=1", "--leave-out=torch/cost.py"
    pinned = head_of(runner_here(*words))
    assert (pinned["route"], pinned["recipe"]["recompiled"]["files"]) == ("patch", [PLAIN])
    assert pinned["recipe"]["overlay"] is None
    assert not any("commits" in note for note in pinned["notes"])


def test_a_history_of_its_own_is_compared_with_the_nightly_as_a_whole(project, tmp_path):
    mine = project.checkout(tmp_path / "mine", "strict")
    mine.git("checkout", "--orphan", "squashed", project.nightly)
    mine.commit(faster(project.upstream))
    assert files_of(head_of(pin())) == [PLAIN]
