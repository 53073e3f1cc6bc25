"""A stranger's commit gets no credential, and does not come to run on the host unasked."""

import json
import shutil

import pytest

from runner.errors import RunnerError
from runner.services.repository import Repository
from runner.settings import environment_without_secrets
from support.command import DATA, runner_here, write
from support.git import Repo
from support.miniature import kernel
from support.server import Reply, Server


class AsksForALogin(Server):
    def __init__(self):
        super().__init__()
        self.logins = []

    def answer(self, method, path, headers, body):
        self.logins += filter(None, [headers["Authorization"], headers["Private-Token"]])
        return Reply(401, headers={"WWW-Authenticate": 'Basic realm="private"'})


@pytest.fixture
def private(tmp_path, monkeypatch):
    """A server for which the user has a login in three places."""
    with AsksForALogin() as server:
        helper = '[credential]\nhelper = "!f() { echo username=me; echo password=secret; }; f"\n'
        write(tmp_path / "home/.gitconfig", f"{helper}[http]\nextraHeader = Private-Token: secret\n")
        write(tmp_path / "home/.netrc", "machine 127.0.0.1 login me password secret\n")
        monkeypatch.setenv("HOME", str(tmp_path / "home"))
        yield server


def with_submodule(repo, url, commit="1" * 40, ref="refs/pull/7/head"):
    repo.git("checkout", "--detach", "main")
    repo.git("config", "--file=.gitmodules", "submodule.more.path", "more")
    repo.git("config", "--file=.gitmodules", "submodule.more.url", url)
    repo.git("update-index", "--add", "--cacheinfo", f"160000,{commit},more", ".gitmodules")
    repo.git("commit", "--message=A submodule")
    repo.git("update-ref", ref, "HEAD")
    return repo.git("rev-parse", "HEAD")


def check_out(repo, commit):
    with Repository(f"file://{repo.path}").checked_out(commit) as tree:
        return tree


def test_a_prs_submodule_reaches_no_unknown_host_and_a_known_one_without_a_login(upstream, private, monkeypatch):
    commit = with_submodule(upstream, f"{private.url}/secret.git")
    with pytest.raises(RunnerError, match="does not vouch for"):
        check_out(upstream, commit)
    assert private.requests == []
    monkeypatch.setenv("TORCH_AB_SUBMODULE_HOSTS", private.url)
    with pytest.raises(RunnerError):
        check_out(upstream, commit)
    assert (bool(private.requests), private.logins) == (True, [])
    upstream.git("update-ref", "refs/heads/main", commit)
    with pytest.raises(RunnerError):
        check_out(upstream, commit)
    assert private.logins


@pytest.mark.parametrize("form", ["{}", "file://{}", "../../mine"])
def test_a_pr_cannot_pull_in_a_repository_of_this_machine(upstream, tmp_path, form):
    mine = Repo(tmp_path / "mine")
    commit = with_submodule(upstream, form.format(mine.path), mine.commit({"secret": "1"}))
    with pytest.raises(RunnerError, match="does not vouch for"):
        check_out(upstream, commit)


def test_the_users_filters_do_not_run_for_a_commit_that_names_a_server_for_them(upstream, tmp_path, monkeypatch):
    files = {".gitattributes": "*.bin filter=lfs\n", "a.bin": "pointer"}
    pr = upstream.commit_aside("refs/pull/7/head", upstream.first, {**files, ".lfsconfig": "[lfs]\n"})
    plain = upstream.commit({**files, "b.bin": "pointer"})
    monkeypatch.setenv(
        "HOME", str(write(tmp_path / "home/.gitconfig", '[filter "lfs"]\nsmudge = echo content\n').parent)
    )
    assert (check_out(upstream, pr) / "a.bin").read_text() == "pointer"
    check_out(upstream, upstream.first)
    assert (check_out(upstream, plain) / "a.bin").read_text() == "content\n"


def test_the_bases_of_two_stacks_share_no_compiler_cache(upstream, github):
    lines = set()
    for number in (7, 8):
        github.base_refs[number] = f"gh/author{number}/1/base"
        below = upstream.commit_aside(f"refs/heads/{github.base_refs[number]}", upstream.first, kernel(str(number)))
        upstream.commit_aside(f"refs/pull/{number}/head", below, kernel("0"))
        pins = json.loads(runner_here("pin", "--base=merge-base", f"--head=pr:{number}", "--stmt=1").out)
        lines |= {build["recipe"]["torch"]["line"] for build in pins["builds"]}
    assert len(lines) == 4


def test_variables_that_look_like_secrets_are_held_back(monkeypatch):
    secrets = ["github_token", "GH_PAT", "SSH_PRIVATE_KEY", "AWS_ACCESS_KEY_ID", "OPENAI_APIKEY", "DB_PASSWD"]
    for name in (*secrets, "TOKENIZERS_PARALLELISM", "LD_LIBRARY_PATH"):
        monkeypatch.setenv(name, "1")
    kept = environment_without_secrets(isolated=True).keys()
    assert (kept & secrets, {"TOKENIZERS_PARALLELISM", "LD_LIBRARY_PATH"} <= kept) == (set(), True)


def test_a_submodule_comes_without_its_history_and_leaves_with_its_commit(upstream, tmp_path):
    more = Repo(tmp_path / "more")
    wanted = [more.commit({"number": str(number)}) for number in range(3)][1]
    tree = check_out(upstream, with_submodule(upstream, "../../more", wanted, ref="refs/heads/main"))
    assert ((tree / "more/number").read_text(), Repo(tree / "more").git("rev-list", "--all", "HEAD")) == ("1", wanted)
    assert (check_out(upstream, upstream.first) / "third_party/tool/tool.h").exists()
    assert not (tree / "more").exists()


@pytest.mark.parametrize("head", ["pr:7", "wheel:{}/torch.whl", "2.8.0 --head-with {}/a-1-py3-none-any.whl"])
@pytest.mark.parametrize(("more", "code"), [((), 3), (("--slurm=2",), 2)])
def test_unreviewed_code_needs_a_container_or_the_users_word(upstream, head, more, code):
    words = ("ab", "--base=2.8.0", "--stmt=1", "--head", *head.format(upstream.index.url).split(), *more)
    assert "not run on the host unasked" in runner_here(*words, code=code).err
    assert upstream.index.requests == []


@pytest.mark.parametrize("sample", ["format-1/interrupted-shard", "format-2/bisect.json"])
def test_a_folder_from_elsewhere_is_not_resumed_unasked(tmp_path, sample):
    (tmp_path / "run").mkdir()
    for file in (DATA / sample).iterdir() if (DATA / sample).is_dir() else [DATA / sample]:
        shutil.copy(file, tmp_path / "run")
    if (stored := tmp_path / "run/run.json").exists():
        write(stored, json.dumps({**json.loads(stored.read_text()), "machine": None}))
        write(tmp_path / "run/samples.jsonl", "")
    assert "runner resume run --trust" in runner_here("resume", "run", code=2).err
