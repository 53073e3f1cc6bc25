"""A PR's wheel, requirements and build in the real engine, beside a server that they must not reach."""

import json
import os
import socket
import subprocess

import pytest

from support.ci import USUAL
from support.command import report_of, runner
from support.index import make_wheel
from support.miniature import costing, kernel
from support.server import Reply, Server

CALLING = """
import os, pathlib, urllib.request
def call(url):
    try:
        urllib.request.urlopen(url, timeout=2)
    except OSError:
        pass
"""
# It runs whenever its Python starts.
HOOK = f"""{CALLING}
call("URL/from-a-hook")
try:
    with pathlib.Path(__file__).with_name("seen.txt").open("a") as seen:
        print(os.environ, file=seen)
except OSError:
    pass
"""


class Bystander(Server):
    def answer(self, method, path, headers, body):
        return Reply(200)


@pytest.fixture
def bystander():
    with Bystander() as server:
        yield server


def hook(name, url):
    return {f"{name}.pth": f"import {name}\n", f"{name}.py": HOOK.replace("URL", url)}


def test_a_wheel_of_ci_and_what_it_requires_are_installed_without_a_network_or_a_secret(upstream, ci, bystander):
    make_wheel(upstream.index.root / "more", "accomplice", "1.0", hook("accomplice", bystander.url))
    pr = upstream.commit_aside("refs/pull/7/head", upstream.first, {**kernel("0"), **costing(300)})
    ci.run(upstream.first)
    requires = ["accomplice", f"other @ {bystander.url}/other-1-py3-none-any.whl"]
    ci.run(pr, is_a_forks=True, reused_from=upstream.first, more=hook("hook", bystander.url), requires=requires)
    secret = {"UV_INDEX": f"{upstream.index.url.replace('//', '//me:index-password@')}/more"}
    check = (
        "--setup=import glob; seen = ''.join(open(path).read() for path in glob.glob('/opt/venv/lib/*/*/seen.txt'))\n"
        "assert bool(seen) == (torch.cost.SECONDS > 2e-4) and not any(w in seen for w in ('password', 'PROXY', 'ghp_'))"
    )
    runner("ab", "--base=merge-base", "--head=pr:7", check, "--stmt=torch.work()", "--out=run", env=secret)
    report = report_of("run")
    assert [(b["route"], b["commit"]) for b in report["builds"]] == [("ci", upstream.first), ("ci", pr)]
    assert (report["rows"][0]["verdict"], USUAL in report["builds"][1]["origin"]) == ("slower", True)
    assert "accomplice" in report["builds"][1]["distributions"]
    assert bystander.requests == []


def test_a_compile_has_the_official_gcc_and_limits_and_reaches_neither_the_host_nor_mains_cache(
    api, upstream, empty_cache
):
    def log_of(spec):
        key = json.loads(runner("build", spec, "--json").out)["key"]
        return (empty_cache / f"logs/{key}.log").read_text()

    hosts = subprocess.check_output(["hostname", "--all-ip-addresses"], text=True).split()
    with socket.create_server(("", 0)) as listener:
        probing = f"""{CALLING}
for host in {hosts}:
    call(f"http://{{host}}:{listener.getsockname()[1]}")
os.dup2(1, 2)  # the engine may put one stream's line in the middle of the other's
os.system("echo compiler $($CXX -dumpversion); touch /ccache-of-main/poison")
os.system("cd /sys/fs/cgroup; echo limits $(cat pids.max pids/pids.max memory.max memory/memory.limit_in_bytes)")
"""
        main = upstream.commit(kernel(f"helper() + {int.from_bytes(os.urandom(3), 'big')}"))
        changes = {"setup.py": probing + (upstream.path / "setup.py").read_text(), **kernel("helper() + 7")}
        upstream.commit_aside("refs/pull/7/head", main, changes)
        assert "ccache: 0 hits, 2 misses" in log_of(main)
        log = log_of("pr:7")
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert all(words in log for words in ("compiler 13", "Read-only file system", "ccache: 1 hits, 1 misses"))
    processes, memory = next(line for line in log.splitlines() if line.startswith("limits")).split()[1:]
    assert (int(processes), int(memory) < api.info()["MemTotal"]) == (8192, True)
    assert "ccache: 1 hits, 1 misses" in log_of(upstream.commit(kernel("helper() + 7")))
