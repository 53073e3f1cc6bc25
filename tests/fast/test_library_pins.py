"""What `--with` makes of a folder, a wheel or a git URL before anything is built."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest
from bs4 import BeautifulSoup

from runner.analysis.compare import compare
from runner.analysis.samples import Samples
from runner.builds.extras import provided_modules
from runner.builds.libraries.pin import stored_file
from runner.errors import BuildError
from runner.model.build import Build
from runner.report.formats import RENDERERS
from runner.workflows.request import RunRequest
from support.command import runner_here, write
from support.git import Repo
from support.index import WheelIndex, make_wheel
from support.library import LibraryRepo, answering, pyproject, write_all

SIDES = ("--base=2.8.0", "--head=2.8.0")


@pytest.fixture(autouse=True)
def mylib(upstream, tmp_path):
    upstream.release("2.8.0")
    for project, version in (("mylib", "0.9"), ("mylib", "1.0"), ("helper", "1.0"), ("helper", "2.0")):
        make_wheel(upstream.index.root / "default", project, version)
    return LibraryRepo(tmp_path / "mylib")


def pinned(*words, source="--stmt=1"):
    return [Build(**build) for build in json.loads(runner_here("pin", *SIDES, source, *words).out)["builds"]]


def library(text):
    return pinned("--head-with", text)[1].libraries[0]


def files_of(text):
    with tarfile.open(stored_file(library(text))) as tar:
        return {member.name.removeprefix("source/"): tar.extractfile(member).read().decode() for member in tar}


def reports(builds):
    comparison = compare(RunRequest(sources={"stmt": "1"}).experiment(builds), Samples([]))
    return {name: RENDERERS[name](comparison) for name in ("md", "html", "text", "json")}


def test_every_way_to_name_one_source_gives_one_recipe(mylib, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    mylib.git("tag", "-am", "A release", "v1")
    folders = ("./mylib", "mylib/", "~/mylib", mylib.path, f"../{tmp_path.name}/mylib", f"MyLib @ file://{mylib.path}")
    urls = (mylib.url, f"{mylib.url}@v1", f"mylib@{mylib.url}@{mylib.first[:8]}", f"{mylib.url}@main#egg=mylib")
    (only,) = {library(text).without_location().model_dump_json() for text in (*folders, *urls)}
    assert json.loads(only)["commit"] == mylib.first


@pytest.mark.parametrize("in_git", [True, False])
def test_edits_count_and_outputs_do_not(mylib, in_git):
    if not in_git:
        shutil.rmtree(mylib.path / ".git")
    before = library("./mylib")
    outputs = ("build/lib/mylib/old.py", "build/x.cpp", "mylib/_C.so", "mylib.egg-info/PKG-INFO", "mylib/__pycache__/x")
    others = ("env/pyvenv.cfg", "env/lib/x.py", "results/a/run.json", "results/a/samples.jsonl", "results/a/base.pkl")
    write_all(mylib.path, {**dict.fromkeys((*outputs, *others), "stale"), "pins.json": ""})
    assert library("./mylib") == before
    write_all(mylib.path, {**answering(2), "mylib/build/__init__.py": "new"})
    after = library("./mylib")
    assert (after.content != before.content, after.is_edited, after.is_native) == (True, in_git, False)
    assert files_of("./mylib") == {"pyproject.toml": pyproject(), **answering(2), "mylib/build/__init__.py": "new"}


def test_ignored_and_deleted_files_are_left_out_and_submodules_are_in(mylib, tmp_path):
    (tool := Repo(tmp_path / "tool")).commit({"tool.h": "1"})
    mylib.git("submodule", "add", tool.path, "third/tool")
    mylib.commit({".gitignore": "*.log\n", "gone.py": "", "mylib/vendored.so": "", "build/lib/mylib/old.py": ""})
    committed = files_of(mylib.url)
    assert {"third/tool/tool.h", "mylib/vendored.so"} <= set(committed)
    assert "build/lib/mylib/old.py" not in committed
    write_all(mylib.path, {"a.log": "", "third/tool/tool.h": "2"})
    (mylib.path / "gone.py").unlink()
    del committed["gone.py"]
    assert files_of("./mylib") == {**committed, "third/tool/tool.h": "2"}


def test_a_project_that_the_repository_above_ignores_is_a_plain_folder(mylib):
    mylib.commit({".gitignore": "inner\n"})
    write_all(mylib.path / "inner", {"pyproject.toml": pyproject(), **answering(5)})
    assert (library("./mylib/inner").commit, set(files_of("./mylib/inner"))) == ("", {"pyproject.toml", *answering(5)})


def test_only_the_users_own_links_lead_out_of_a_library(mylib, tmp_path):
    (mylib.path / "mylib/outer.py").symlink_to(write(tmp_path / "private.py", "mine"))
    (mylib.path / "mylib/inner.py").symlink_to("__init__.py")
    (mylib.path / "mylib/loop").symlink_to(".")
    mylib.commit()
    cloned = files_of(mylib.url)
    assert set(cloned) == {"pyproject.toml", "mylib/__init__.py", "mylib/inner.py"}
    assert files_of("./mylib") == {**cloned, "mylib/outer.py": "mine"}


def test_a_project_in_a_folder_of_its_repository(mylib):
    commit = mylib.commit({"py/pyproject.toml": pyproject(name="inner"), "py/inner.py": ""})
    assert set(files_of(f"{mylib.url}#subdirectory=py")) == {"pyproject.toml", "inner.py"}
    command = json.loads(reports(pinned(f"--head-with={mylib.url}@main#subdirectory=py"))["json"])["command"]
    assert f"'inner @ git+file:///PATH/TO/mylib@{commit}#subdirectory=py'" in command


def test_sides_with_one_torch_are_named_by_what_differs(mylib, upstream, tmp_path, monkeypatch):
    def names(base, head, *more):
        return [build.name for build in pinned(f"--base-with={base}", f"--head-with={head}", *more)]

    first, second = mylib.first[:7], mylib.commit(answering(2))[:7]
    assert names(f"{mylib.url}@main~1", "./mylib") == [f"mylib@{first}", f"mylib@{second}"]
    write_all(mylib.path, answering(3))
    assert names("mylib==0.9", "./mylib") == ["mylib==0.9", f"mylib@{second}+edits"]
    assert names("mylib", "./mylib", "--head-name=mine") == ["mylib==1.0", "mine"]
    assert names("./mylib", "./mylib") == ["2.8.0 (base)", "2.8.0 (head)"]
    assert names("numpy==1.26.4", "helper") == ["numpy==1.26.4", "numpy==2.2.0"]
    old, new = names(*(make_wheel(tmp_path / str(n), "mylib", "1.0", answering(n)) for n in (1, 2)))
    assert (old[:10], new[:10], old == new, " " in old) == ("mylib@1.0+", "mylib@1.0+", False, False)
    monkeypatch.setenv("TORCH_AB_VISION_REPO", str(mylib.path))
    assert names("torchvision@main~1", "torchvision@main") == [f"torchvision@{first}", f"torchvision@{second}"]
    upstream.release("2.9.0")
    assert names(mylib.url, "./mylib", "--head=2.9.0") == ["2.8.0 (base)", "2.8.0 (head)", "2.9.0"]


def test_identical_code_that_was_given_differently_is_a_warning(mylib, tmp_path):
    def warnings(base):
        return json.loads(reports(pinned(f"--base-with={base}", "--head-with=./mylib"))["json"])["warnings"][1:]

    write(mylib.path / "m.yaml", "stmt: '1'")
    same = ["mylib has identical code on both sides, although it was given differently."]
    assert warnings(mylib.url) == warnings(make_wheel(tmp_path, "mylib", "1.0", answering(1))) == same
    assert warnings("./mylib") == []
    write_all(mylib.path, answering(2))
    assert warnings(mylib.url) == []


def test_a_library_wins_over_requirements_but_not_over_one_for_a_single_side(upstream, tmp_path):
    def sources(*words, **options):
        builds = pinned(*words, **options)
        return [[*(o.kind for o in b.libraries), *(p for p in b.recipe.locked if "mylib" in p)] for b in builds]

    make_wheel(upstream.index.root / "default", "plugin", "1.0", requires=["mylib==0.9"])
    write(tmp_path / "m.yaml", "stmt: '1'\nrequires: [mylib==0.9]\n")
    expected = [["mylib==0.9"], ["folder"]]
    assert sources("--head-with=./mylib", source="--matrix=m.yaml") == expected
    assert sources("--head-with=./mylib", "--with=mylib==0.9") == expected
    assert sources("--head-with=./mylib", "--with=plugin") == expected
    assert sources("--head-with=./mylib", "--head-with=mylib==0.9", "--base-with=mylib==0.9") == expected
    assert sources("--with=./mylib", "--base-with=mylib==0.9") == expected
    assert sources("--with=./mylib", "--with=mylib==0.9") == [["folder"], ["folder"]]


@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": pyproject("torch==0.1", more='[project.optional-dependencies]\nDev = ["helper<2"]')},
        {"setup.py": "N = ['helper<2', 'torch==0.1']\nsetup(name='mylib', install_requires=N)\nopen('ran', 'w')"},
        {"setup.cfg": "[metadata]\nname = mylib\n[options.extras_require]\ndev =\n  helper<2\n"},
    ],
)
def test_both_sides_get_the_version_that_one_sides_library_needs(files, tmp_path):
    write_all(tmp_path / "other", files)
    base, head = pinned("--base-with=helper", "--head-with=./other[dev]")
    assert ("helper==1.0" in head.recipe.locked, base.recipe.locked == head.recipe.locked) == (True, True)
    assert (head.libraries[0].name, list(tmp_path.rglob("ran"))) == ("mylib", [])


def test_a_wheels_extras_and_markers_decide_what_it_needs(upstream, tmp_path):
    upstream.vision("cpu", "0.23.0+cpu", "==2.8.0")
    needs = ["helper; extra == 'a'", "mylib[a]; extra == 'all'", "absent; extra == 'a' and python_version < '3'"]
    wheel = make_wheel(tmp_path, "mylib", "1.0", answering(1), [*needs, "torchvision==0.1", "absent; extra == 'b'"])
    base, head = pinned(f"--base-with={wheel}", f"--head-with={wheel}[all]")
    assert set(head.recipe.locked) - set(base.recipe.locked) == {"helper==2.0"}
    assert base.torchvision == head.torchvision == "0.23.0+cpu"


def test_a_bare_name_is_the_indexs_package_with_a_notice():
    result = runner_here("pin", *SIDES, "--stmt=1", "--with=mylib")
    pins = json.loads(result.out)
    assert (pins["format"], "mylib==1.0" in pins["builds"][1]["recipe"]["locked"]) == (2, True)
    assert result.err.count("For the folder of that name, write ./mylib.") == 1
    assert json.loads(runner_here("pin", *SIDES, "--stmt=1", "--with=./mylib").out)["format"] == 3


def test_a_git_url_does_not_run_on_the_host_unasked(mylib):
    assert [build.is_trusted for build in pinned(f"--base-with={mylib.url}", "--head-with=./mylib")] == [False, True]
    assert "--backend local" in runner_here("ab", *SIDES, "--stmt=1", f"--with={mylib.url}", code=3).err


def test_reports_say_where_a_library_came_from_without_local_paths(mylib, tmp_path, monkeypatch):
    mylib.git("remote", "add", "origin", "https://user:s3cret@github.com/owner/mylib.git")
    write_all(mylib.path, answering(2))
    monkeypatch.chdir(write(tmp_path / "elsewhere/file", "").parent)
    builds = pinned(f"--base-with={mylib.url}@main", f"--head-with={mylib.path}")
    shown, link = reports(builds), f"https://github.com/owner/mylib/commit/{mylib.first}"
    assert [name for name, text in shown.items() if str(tmp_path) in text or "s3cret" in text] == []
    (own,) = json.loads(shown["json"])["builds"][1]["libraries"]
    origin = f"the folder mylib at {mylib.first[:10]} with uncommitted edits"
    assert (own["commit_url"], own["edited"], own["origin"]) == (link, True, origin)
    assert f"- [`mylib 1.0`]({link}) from {origin}" in shown["md"]
    assert f"Library: mylib 1.0 from the local repository mylib at {mylib.first[:10]}" in shown["text"]
    assert BeautifulSoup(shown["html"], "html.parser").find("a", href=link)
    assert origin in runner_here("ab", *SIDES, "--stmt=1", f"--head-with={mylib.path}", "--dry-run").out


def test_credentials_open_a_url_and_are_not_kept(mylib, tmp_path, empty_cache):
    served = tmp_path / "served"
    mylib.git("clone", "--bare", ".", served / "mylib.git")
    Repo(served / "mylib.git").git("update-server-info")
    wheel = make_wheel(served, "mylib", "1.0", answering(1))

    class Files(WheelIndex):
        def answer(self, method, path, headers, body):
            return super().answer(method, path.partition("?")[0], headers, body)

    with Files(served, login="user:s3cret") as server:
        url = server.url.replace("://", "://user:s3cret@") + "/files"
        words = (f"--base-with=mylib @ git+{url}/mylib.git@main", f"--head-with={url}/{wheel.name}")
        result = runner_here("pin", *SIDES, "--stmt=1", *words)
    assert (mylib.first in result.out, "s3cret" in result.out + result.err) == (True, False)
    assert [path for path in empty_cache.rglob("*") if path.is_file() and b"s3cret" in path.read_bytes()] == []


def test_a_pruned_source_is_taken_again_only_if_it_is_unchanged(mylib):
    def prune():
        listed = json.loads(runner_here("cache", "--json").out)
        (entry,) = (entry for entry in listed if entry["description"] == "the source of mylib")
        shutil.rmtree(Path("cache/libraries", entry["key"]))

    from_git, from_folder = library(f"{mylib.url}@main"), library("./mylib")
    prune()
    assert stored_file(from_folder).exists()
    mylib.commit(answering(2))
    prune()
    assert stored_file(from_git).exists()
    prune()
    with pytest.raises(BuildError, match="does not hold the same files"):
        stored_file(from_folder)


@pytest.mark.parametrize(
    ("text", "files", "words"),
    [
        ("./gone", {}, "There is no folder ./gone"),
        ("./mylib@main", {}, "git+file:///PATH@REF"),
        ("./x", {"x/README": ""}, "has no pyproject.toml"),
        ("./x.tar.gz", {"x.tar.gz": ""}, "unpack an archive"),
        ("./x", {"x/pyproject.toml": "["}, "cannot be read"),
        ("./x", {"x/pyproject.toml": "project = 1"}, "wrong type"),
        ("./x", {"x/pyproject.toml": pyproject(name="a\\nb")}, "not a project's name"),
        ("./x", {"x/pyproject.toml": pyproject(name="torch")}, "would replace the torch"),
        ("./x", {"x/setup.py": "", "x/torch/__init__.py": ""}, "would replace the torch"),
        ("./x", {"x/pyproject.toml": pyproject(more='requires-python = "<3"')}, "needs Python <3"),
        ("./mylib[dve]", {}, "no extra 'dve'"),
        ("other @ ./mylib", {}, "is the project mylib, not other"),
        ("x-1-py3-none-any.whl", {}, "does not exist"),
        ("x-1-py3-none-any.whl", {"x-1-py3-none-any.whl": "text"}, "is damaged"),
        ("x.whl", {"x.whl": ""}, "not a wheel's name"),
        ("git+me:s3cret@host:x.git", {}, "is not a git URL"),
        ("git+https://[x", {}, "is not a URL"),
        ("x @ file:///gone", {}, "There is no folder"),
        ("{url}@gone", {}, "'gone' does not exist"),
        ("{url}@--all", {}, "not a git ref"),
        ("{url}#subdirectory=gone", {}, "#subdirectory=FOLDER"),
        ("{url}#subdirectory=../x", {}, "outside its repository"),
        ("-e .", {}, "./FOLDER"),
    ],
)
def test_bad_input_gets_a_cause_and_a_remedy(mylib, tmp_path, text, files, words):
    write_all(tmp_path, files)
    err = runner_here("pin", *SIDES, "--stmt=1", "--with=" + text.format(url=mylib.url), code=2).err
    assert (words in err, "s3cret" in err) == (True, False), err


def test_a_missing_repository_a_foreign_wheel_and_a_matrix_that_names_a_place_are_refused(mylib, tmp_path):
    assert "Check the URL" in runner_here("pin", *SIDES, "--stmt=1", f"--with={mylib.url}-gone", code=3).err
    wheel = make_wheel(tmp_path, "mylib", "1.0", tag="cp311-cp311-win_amd64")
    assert "does not fit" in runner_here("pin", *SIDES, "--stmt=1", f"--with={wheel}", code=2).err
    write(tmp_path / "m.yaml", f"stmt: '1'\nrequires: ['mylib @ {mylib.url}']\n")
    assert "mylib" in runner_here("pin", *SIDES, "--matrix=m.yaml", code=2).err


def test_the_modules_that_entries_provide(tmp_path):
    setup = "setup(name='a', py_modules=['one'], ext_modules=[CppExtension('fast', ['x.cpp'])])"
    flat = dict.fromkeys(("one.py", "helper.py", "pack/__init__.py", "tests/__init__.py", "src/x.cpp"), "")
    write_all(tmp_path / "flat", {"setup.py": setup, **flat})
    write_all(tmp_path / "deep", {"pyproject.toml": pyproject(), "src/space/part/x.py": "", "src/two.py": ""})
    wheel = make_wheel(tmp_path, "w", "1", {"inside/x.py": "", "_c.abi3.so": "", "w-1.data/purelib/more.py": ""})
    assert provided_modules(["./flat"]) == {"one", "pack", "fast"}
    assert provided_modules(["./deep"]) == {"space", "two"}
    assert provided_modules([str(wheel)]) == {"inside", "_c", "more"}
    others = ["My-Lib @ git+file:///gone@x", "git+file:///gone/bare.git", "a.b>=1", "torchvision@main", "compiler"]
    assert provided_modules(others) == {"my_lib", "bare", "a_b", "torchvision"}
