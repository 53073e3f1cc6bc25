import json
import os
import re
import resource
import signal
import subprocess
from pathlib import Path

import pytest

from support import needs
from support.command import (
    finish,
    processes_with,
    report_of,
    runner,
    runner_here,
    start,
    steps_begun,
    visits_in,
    wait_for,
    write,
)
from support.miniature import costing, kernel


def cached():
    return {entry["key"]: entry for entry in json.loads(runner_here("cache", "--json").out)}


def test_two_runs_make_one_build_and_the_cache_lists_and_prunes_it(upstream, empty_cache):
    upstream.nightly("2026-12-01")
    both = [json.loads(finish(process).out) for process in [start("build", "nightly", "--json") for _ in range(2)]]
    assert sorted(pins["from_cache"] for pins in both) == [False, True]
    assert sum(path.endswith(".whl") for _, path in upstream.index.requests) == 1
    entry = cached()[both[0]["key"]]
    assert (entry["kind"], entry["size_bytes"] > 2**20, "2.9.0.dev20261201" in entry["description"]) == (
        "environment",
        True,
        True,
    )
    foreign = write(empty_cache / "environments/mine/notes.txt", "mine")
    assert "Nothing to remove" in runner_here("cache", "prune").err
    assert entry["key"] in runner_here("cache", "prune", "--all", "--dry-run").out
    assert entry["key"] in cached()
    runner_here("cache", "prune", "--all")
    assert (cached(), foreign.read_text()) == ({}, "mine")


def test_removing_a_build_frees_its_own_torch_and_no_other_download(upstream, empty_cache, monkeypatch):
    def downloads():
        return sorted(path.name.split("-")[0] for path in empty_cache.glob("uv/archive-*/*/*.dist-info"))

    monkeypatch.delenv("UV_CACHE_DIR")
    for version in ("2.8.0", "2.9.0"):
        upstream.release(version)
    builds = (("2.8.0",), ("2.9.0",), ("2.9.0", "--with=six"))
    keys = [json.loads(runner_here("build", *words, "--json").out)["key"] for words in builds]
    before = downloads()
    runner_here("cache", "prune", keys[2])
    assert downloads() == before
    runner_here("cache", "prune", keys[0])
    before.remove("torch")
    assert (downloads(), {"numpy", "torch"} <= set(before)) == (before, True)
    for version, is_cached in (("2.8.0", False), ("2.9.0", True)):
        assert json.loads(runner_here("build", version, "--json").out)["from_cache"] == is_cached


@pytest.mark.parametrize("by_its_interpreter", [False, True])
def test_a_build_is_kept_while_a_run_uses_it(upstream, tmp_path, by_its_interpreter):
    upstream.nightly("2026-12-01")
    pins = json.loads(runner_here("build", "nightly", "--matrix=work.yaml", "--json").out)
    began, go_on = tmp_path / "began", tmp_path / "go-on"
    setup = f"import os, time\nopen('{began}', 'w').close()\nwhile not os.path.exists('{go_on}'): time.sleep(0.05)"
    build = f"python:{pins['environment']}" if by_its_interpreter else "nightly"
    process = start("run", "--build", build, "--setup", setup, "--stmt=torch.work()", "--out=run")
    try:
        wait_for(began.exists)
        for words in (("--all", "--dry-run"), (pins["key"],), ("--all",)):
            pruned = runner_here("cache", "prune", *words)
            assert f"{pins['key']} is kept, since a run is using it" in pruned.err
            assert (pins["key"] in pruned.out, Path(pins["environment"]).exists()) == (False, True)
    finally:
        go_on.touch()
    finish(process)
    assert report_of("run")["times"][0]["seconds"]
    assert f"Removed {pins['key']}" in runner_here("cache", "prune", pins["key"]).out


def test_auto_says_in_one_line_why_it_uses_the_host(upstream):
    upstream.release("2.8.0")
    upstream.commit(costing(300))
    upstream.release("2.9.0")
    result = runner_here(
        "ab", "--base=2.8.0", "--head=2.9.0", "--matrix=work.yaml", "--backend=auto", "--fail-on=regression", code=1
    )
    assert "No Docker engine answers" in result.err.splitlines()[0]
    assert "Using virtual environments" in result.err.splitlines()[0]
    (folder,) = os.listdir("results")
    assert folder.endswith("-work")
    assert [build["backend"] for build in report_of(f"results/{folder}")["builds"]] == ["local", "local"]


def test_a_given_wheel_is_installed_and_proved(upstream, tmp_path):
    pins = json.loads(runner_here("build", upstream.wheel(tmp_path, "2.8.0", "1" * 40), "--json").out)
    assert (pins["route"], pins["torch"], pins["git_version"]) == ("wheel", "2.8.0", "1" * 40)


def test_an_install_on_the_host_shows_a_wheel_no_token_and_no_login(upstream, tmp_path):
    hook = f"import os; print(os.environ, file=open('{tmp_path}/seen', 'a'))\n"
    wheel = upstream.wheel(tmp_path, "2.8.0", "1" * 40, more={"hook.pth": hook})
    secrets = {"GITHUB_TOKEN": "ghp_secret", "UV_INDEX": f"{upstream.index.url.replace('//', '//me:secret@')}/cpu"}
    runner("build", wheel, env=secrets)
    assert "secret" not in (tmp_path / "seen").read_text()


def test_a_build_that_is_not_what_its_route_gives_is_an_error(upstream):
    synthetic = upstream.nightly("2026-12-01", stamped_commit="1" * 40)
    assert f"built from the commit {'1' * 40}, not {synthetic}" in runner_here("build", "nightly", code=3).err


def test_an_overlay_is_proved_by_its_files_and_no_other_torch_can_shadow_it(upstream):
    upstream.nightly("2026-12-01")
    commit = upstream.commit(costing(200))
    python = json.loads(runner_here("build", commit, "--json").out)["environment"]
    write(upstream.path / "torch/version.py", "__version__ = '1'\ngit_version = ''\ndebug = False\n")
    shadowed = runner_here("run", "--build", commit, "--matrix=work.yaml", f"--env=PYTHONPATH={upstream.path}", code=3)
    assert f"imported from {upstream.path}" in shadowed.err
    subprocess.run([python, "-c", "import torch; open(torch.cost.__file__, 'a').write('#')"], check=True)
    assert "not the commit's: torch/cost.py" in runner_here("build", commit, code=3).err


def test_a_failed_install_a_broken_download_and_a_full_disk_leave_nothing_half_made(upstream, empty_cache):
    def leftovers():
        return [path for name in ("environments", "scratch") for path in empty_cache.glob(f"{name}/*")]

    write(upstream.path / "torch/large.py", "#" * 300_000)
    upstream.nightly("2026-12-01")
    upstream.index.cuts_downloads = True
    assert "Cannot download" in runner_here("build", "nightly", code=3).err
    upstream.index.cuts_downloads = False
    full = runner(
        "build", "nightly", code=3, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000,) * 2)
    )
    assert "The disk is full" in full.err
    assert leftovers() + list(empty_cache.glob("wheels/*")) == []
    assert "The whole log:" in runner_here("build", "nightly", "--with=numpy==0.0.0.1", code=3).err
    (bare,) = leftovers()
    assert ", without packages, " in cached()[bare.name]["description"]


def test_a_package_is_added_to_the_torch_that_is_there_and_to_no_other_build(upstream):
    upstream.nightly("2026-12-01")
    first, second = (runner_here("build", "nightly", "--json", f"--with={name}") for name in ("six", "iniconfig"))
    assert (len(steps_begun(first.err, "Installing")), steps_begun(second.err, "Installing")) == (1, [])
    assert steps_begun(second.err, "Adding")[0].startswith("Adding iniconfig, ")
    sites = [next(Path(json.loads(own.out)["environment"]).parents[1].glob("lib/*/site*")) for own in (first, second)]
    assert [[name for name in ("six.py", "iniconfig") if (site / name).exists()] for site in sites] == [
        ["six.py"],
        ["iniconfig"],
    ]
    assert (sites[0] / "torch/cost.py").samefile(sites[1] / "torch/cost.py")


@pytest.mark.alone
def test_jobs_measure_side_by_side_and_stop_together(upstream, tmp_path):
    upstream.release("2.8.0")
    upstream.commit(costing(300))
    upstream.release("2.9.0")
    matrix = f"axes: {{n: {[*range(24)]}}}\nsetup: import os; print('on', os.sched_getaffinity(0))\nstmt: torch.work()"
    words = "ab", "--base=2.8.0", "--head=2.9.0", "--matrix", write(tmp_path / "m.yaml", matrix), "--jobs=2"
    process = start(*words, "--out=run", f"--env=MARK={tmp_path}")
    wait_for(lambda: visits_in("run") or process.poll() is not None)
    process.send_signal(signal.SIGINT)
    finish(process, 130)
    assert processes_with(f"MARK={tmp_path}") == []
    runner_here("resume", "run")
    report = report_of("run")
    assert {row["verdict"] for row in report["rows"]} == {"slower"}
    assert any(warning.startswith("2 cases were measured at a time") for warning in report["warnings"])
    assert len(set(re.findall(r"on \{\d+\}", (tmp_path / "run/logs/head-worker.log").read_text()))) >= 2
    assert "physical cores" in runner_here(*words[:-1], "--jobs=4000", code=2).err


def compiled(commit, flag):
    pins = json.loads(runner_here("build", commit, f"--build-env={flag}", "--json").out)
    assert (pins["route"], pins["git_version"]) == ("source", commit)
    asking = [pins["environment"], "-c", "import torch; print(torch.compiled_answer())"]
    return int(subprocess.check_output(asking))


def test_a_commit_is_compiled_on_the_host_with_the_users_flags(upstream):
    needs.program("g++")
    assert compiled(upstream.commit(kernel("helper() + MORE")), "KERNEL_FLAGS=-DMORE=2") == 42


def test_ccache_does_not_miss_a_changed_define_in_a_precompiled_header(upstream):
    needs.program("ccache")
    for more in (1, 2):
        commit = upstream.commit({"torch/csrc/all.h": f"#define MORE {more}\n", **kernel("helper() + MORE")})
        assert compiled(commit, "USE_PRECOMPILED_HEADERS=1") == 40 + more


_NOTING_WHETHER_CACHED = """
import os
with open(torch.__path__[0] + "/lib/libtorch_cpu.so", "rb") as library, open({notes!r}, "a") as notes:
    try:
        os.preadv(library.fileno(), [bytearray(1)], 0, os.RWF_NOWAIT)
    except BlockingIOError:
        print(os.getpid(), file=notes)
    library.read()
    os.fsync(library.fileno())
"""


def commit_with_a_library(upstream, is_debug):
    setup = (upstream.path / "setup.py").read_text().replace('["*.so"]', '["*.so", "lib/*"]')
    setup = setup.replace("debug = False", f"debug = {is_debug}")
    return upstream.commit({"setup.py": setup, "torch/lib/libtorch_cpu.so": "code", "torch/lib/empty.so": ""})


def test_a_first_call_finds_the_code_in_memory_whoever_drops_it(upstream, tmp_path):
    setup = """
import os
library = os.open(torch.__path__[0] + "/lib/libtorch_cpu.so", os.O_RDONLY)
os.fsync(library), os.posix_fadvise(library, 0, 0, os.POSIX_FADV_DONTNEED)
"""
    noting = _NOTING_WHETHER_CACHED.format(notes=str(notes := tmp_path / "uncached"))
    matrix = write(tmp_path / "m.yaml", json.dumps({"once": True, "setup": setup, "stmt": noting}))
    runner("run", "--build", commit_with_a_library(upstream, is_debug=True), "--matrix", matrix, "--out=run")
    assert len(visits_in("run")) >= 2
    assert len(set(notes.read_text().split())) == 1  # the untimed first pass


@pytest.mark.parametrize(("kind", "threshold"), [("optimised", 2), ("debug", 8), ("-O0", 8)])
def test_later_parents_have_the_code_in_fresh_pages(upstream, tmp_path, kind, threshold):
    commit = commit_with_a_library(upstream, is_debug=kind == "debug")
    flags = f"--build-env=KERNEL_FLAGS={'-g -O0' if kind == '-O0' else '-g'}"
    noting = _NOTING_WHETHER_CACHED.format(notes=str(notes := tmp_path / "uncached"))
    case = "--setup", noting, "--stmt=torch.work()", f"--threshold={threshold}"
    runner_here("ab", "--base", commit, "--head", commit, flags, *case, "--out=run")
    redrawn = len({json.loads(line)["parent"] for line in visits_in("run")}) - 1
    # The first parents may find the library uncached too.
    assert 1 <= redrawn <= len(notes.read_text().split()) <= redrawn + 2
    assert any("-O0" in warning for warning in report_of("run")["warnings"]) == (kind == "-O0")
