"""The host's end of the channel, against real processes that do not keep to the protocol."""

import contextlib
import sys
from threading import Event

import pytest

from runner.environments.base import Environment
from runner.environments.connection import Connection, WorkerLog
from runner.environments.replies import Timing
from runner.environments.venv.runtime import HostRuntime
from runner.environments.worker import Worker, WorkerFailure
from runner.worker.requests import Load, TimeBlock

SUPERVISOR = """
import json, os, struct, sys
def send(body):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    os.write(1, struct.pack(">III", len(body), 0, 0) + body)
def main(launch):
    os.read(0, 1000)
    {action}
    sys.stdin.read()
"""


def ask(tmp_path, action, timeout=60):
    files = {"torch_ab_worker/process/supervisor.py": SUPERVISOR.format(action=action).encode()}
    with (
        HostRuntime().sandbox(Environment(sys.executable), files, [], "cpu") as sandbox,
        contextlib.closing(
            Connection(sandbox, ".", {}, Load([], "", "", False, "cpu"), WorkerLog(tmp_path / "log"), Event())
        ) as connection,
    ):
        return Worker(connection).ask(TimeBlock(1), Timing, timeout)


def test_a_proper_reply_gets_through_a_flood_of_output(tmp_path):
    reply = "send({'id': 1, 'status': 'ok', 'result': {'nanoseconds': 5}})"
    assert ask(tmp_path, f"[os.write(2, bytes(1 << 16)) for _ in range(1000)]; {reply}").nanoseconds == 5
    assert (tmp_path / "log").stat().st_size < 5 << 20


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        ("os.write(1, b'\\xff' * 12)", "oversized"),
        ("send(b'not json')", "malformed"),
        ("send(b'[' * 50_000)", "malformed"),
        ("os.write(1, (struct.pack('>III', 1, 0, 0) + b'1') * 9)", "malformed"),
        ("send([1])", "malformed"),
        ("send({'id': 1, 'status': 'ok', 'result': {'nanoseconds': 0}})", "malformed"),
        ("send({'id': 1, 'status': 'ok', 'result': {'nanoseconds': float('nan')}})", "malformed"),
        ("send({'id': 2, 'status': 'ok', 'result': {'nanoseconds': 5}})", "out of turn"),
        ("send({'id': 1, 'status': 'error', 'error': '\\x1b[2Jcleared'})", "^cleared$"),
        ("os.write(2, b'last words'); os._exit(3)", "exited with code 3: last words"),
    ],
)
def test_anything_else_is_a_failure_with_its_cause(tmp_path, action, cause):
    with pytest.raises(WorkerFailure, match=cause):
        ask(tmp_path, action)


def test_endless_output_does_not_put_off_the_timeout(tmp_path):
    with pytest.raises(WorkerFailure, match="timed out"):
        ask(tmp_path, "while True: os.write(2, b'x')", timeout=0.5)
