import contextlib
import json
import os
import signal
import subprocess
import sys

import pytest

from support import faults, needs, relay
from support.command import (
    Result,
    finish,
    processes_with,
    report_of,
    rows_by,
    runner,
    start,
    visits_in,
    wait_for,
    write,
)

ISOLATION = """
axes: {{check: [isolated, eats_memory]}}
setup: |
  import os, socket, time
  assert os.getuid() != 0, "root"
  assert [name for _, name in socket.if_nameindex()] == ["lo"], "a network"
  assert not os.path.exists({folder!r}), "the host's files"
  assert not any("a-secret-token" in value for value in os.environ.values()), "the token"
  assert not os.access(torch.__file__, os.W_OK) and not os.access(".", os.W_OK), "the build can be changed"
  assert len(os.sched_getaffinity(0)) == 1
  if check == "eats_memory":
      limit = next(filter(os.path.exists, ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")))
      while int(open(limit).read()) > 1 << 30:
          time.sleep(0.1)
      torch.ones(1 << 29)
stmt: "1"
"""


@pytest.fixture
def remote_engine(api):
    path = getattr(api._custom_adapter, "socket_path", None) or needs.unavailable("the engine is not on a Unix socket")
    with contextlib.closing(relay.to_unix_socket(path)) as server:
        yield server


def test_a_bad_case_is_a_failed_row_and_the_rest_go_on(spec, tmp_path):
    faults.check_that_faults_become_failed_rows(spec, tmp_path)


def test_ctrl_c_leaves_a_partial_report_and_no_container(spec, tmp_path):
    faults.check_that_a_signal_leaves_a_partial_report(spec, tmp_path)


def test_a_case_is_confined_and_running_out_of_memory_takes_only_it(spec, api, containers, tmp_path):
    matrix = write(tmp_path / "m.yaml", ISOLATION.format(folder=str(tmp_path)))
    process = start("run", "--build", spec, "--matrix", matrix, "--out=run", env={"GITHUB_TOKEN": "a-secret-token"})
    wait_for(lambda: (tmp_path / "run/samples.jsonl").exists() and (tmp_path / "run/samples.jsonl").stat().st_size)
    (container,) = containers()
    (pipes,) = api.inspect_container(container)["Mounts"]
    options = api.inspect_volume(pipes["Name"])["Options"]
    assert (options["type"], options["device"], "size=64k" in options["o"]) == ("tmpfs", "tmpfs", True)
    api.update_container(container, mem_limit="1g", memswap_limit="1g")
    finish(process, 5)
    times = rows_by("check", "run", "times")
    assert (times["isolated"]["error"], times["isolated"]["seconds"] > 0) == (None, True)
    assert "out of memory" in times["eats_memory"]["error"]


def test_a_killed_container_is_started_again_and_no_case_is_blamed(spec, api, containers, tmp_path):
    process = faults.start_measuring(spec, tmp_path)
    api.kill(containers()[0])
    assert "started again" in finish(process).err
    assert report_of("run")["rows"][0]["verdict"] == "same"


def test_after_kill_9_the_containers_end_by_themselves(spec, containers, tmp_path):
    process = faults.start_measuring(spec, tmp_path)
    assert len(containers()) == 2
    process.kill()
    finish(process, -signal.SIGKILL)
    wait_for(lambda: not containers(), seconds=60)
    assert processes_with(f"MARK={tmp_path}") == []


def test_a_lost_engine_gets_a_message_and_the_run_can_be_resumed(spec, remote_engine, tmp_path):
    process = faults.start_measuring(spec, tmp_path, env={"DOCKER_HOST": f"tcp://{remote_engine.address}"})
    remote_engine.close()
    message = finish(process, 3).err
    assert "The Docker engine was lost" in message
    assert "runner resume" in message
    kept = visits_in("run")
    runner("resume", "run")
    assert visits_in("run")[: len(kept)] == kept
    assert report_of("run")["rows"][0]["verdict"] == "same"


def test_with_a_remote_engine_the_machine_is_the_engines(spec, api, remote_engine, tmp_path):
    """The client has a context, another host name and one CPU."""
    as_a_client = [
        needs.program("unshare"),
        "--map-root-user",
        "--uts",
        "taskset",
        "--cpu-list",
        str(min(os.sched_getaffinity(0))),
    ]
    if subprocess.run([*as_a_client, "true"], check=False).returncode:
        needs.unavailable("namespaces cannot be made here")
    env = {name: value for name, value in os.environ.items() if name != "DOCKER_HOST"} | {
        "DOCKER_CONFIG": str(tmp_path)
    }
    for words in (("create", "far", "--docker", f"host=tcp://{remote_engine.address}"), ("use", "far")):
        subprocess.run(["docker", "context", *words], env=env, check=True, capture_output=True)
    code = "import socket; socket.sethostname('laptop'); from runner.cli.main import main; main()"
    words = ("run", "--build", spec, "--stmt=1", "--out=run")
    done = subprocess.run(
        [*as_a_client, sys.executable, "-c", code, *words], env=env, capture_output=True, text=True, check=False
    )
    Result(done.returncode, done.stdout, done.stderr).expect(0)
    machine, cpus = json.loads((tmp_path / "run/run.json").read_text())["machine"], api.info()["NCPU"]
    assert (machine["is_here"], len(machine["cpus"])) == (False, cpus)
    assert f"1 thread on CPU {cpus - 1}" in report_of("run")["machines"][0]
    remote_engine.close()
    assert (
        subprocess.run(
            [sys.executable, "-m", "runner", "build", spec], env=env, capture_output=True, check=False
        ).returncode
        == 3
    )
