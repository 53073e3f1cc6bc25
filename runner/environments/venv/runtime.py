"""Workers as processes of the host."""

import contextlib
import os
import select
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from runner.environments import host
from runner.environments.base import CHANNEL, LOG, Environment, Process, Sandbox
from runner.errors import BuildError, InputError
from runner.leases import hold, holding
from runner.model.frozen import content_key
from runner.scratch import cache_dir, scratch_dir
from runner.services.gpu import require_shareable_gpu
from runner.settings import environment_without_secrets

_SECONDS_TO_EXIT = 30


class HostRuntime:
    machine, require_gpu = staticmethod(host.this_machine), staticmethod(require_shareable_gpu)

    def cpus_used_by_other_hosts(self) -> set[int]:
        return set()

    def existing(self, target: str) -> Environment:
        if (folder := Path(target).parent.parent.resolve()).parent == cache_dir("environments"):
            hold(folder.name)
        if not os.access(target, os.X_OK):
            raise InputError(f"The interpreter {target} is gone.", "Put it back, or start a new run.")
        return Environment(target, can_change=True)

    @contextlib.contextmanager
    def meeting_place(self) -> Iterator[str]:
        with scratch_dir() as folder:
            yield str(folder)

    @contextlib.contextmanager
    def sandbox(
        self, environment: Environment, files: dict[str, bytes], cpus: Sequence[int], device: str, meeting: str = ""
    ) -> Iterator[Sandbox]:
        with holding("bytecode"), scratch_dir() as folder:
            for name, content in files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(content)
            (folder / "scratch").mkdir()
            yield _LocalSandbox(environment, folder, meeting)


class _LocalSandbox:
    def __init__(self, environment: Environment, folder: Path, meeting: str) -> None:
        self.meeting_dir = meeting
        self._environment, self.root, self.scratch = environment, str(folder), str(folder / "scratch")
        self.bytecode_dir = str(cache_dir("bytecode") / content_key(environment.reference))

    def spawn(self, python_code: str, folder: str, env: dict[str, str]) -> Process:
        # A developer's own interpreter may well depend on PYTHONPATH.
        inherited = environment_without_secrets(isolated=bool(self._environment.key))
        if "PYTHONPATH" in inherited:
            inherited["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, inherited["PYTHONPATH"].split(os.pathsep)))
        inherited["PATH"] = f"{Path(self._environment.reference).parent}{os.pathsep}{inherited.get('PATH', '')}"
        try:
            return _LocalProcess([self._environment.reference, "-c", python_code], folder, {**inherited, **env})
        except OSError as error:
            raise BuildError(f"Cannot start {self._environment.reference}: {error.strerror}.") from None

    def revive(self) -> bool:
        return False


class _LocalProcess:
    def __init__(self, command: list[str], folder: str, env: dict[str, str]) -> None:
        pipe = subprocess.PIPE
        # In a session of its own, Ctrl-C reaches the runner alone, which then closes the channel.
        self._process = subprocess.Popen(
            command, cwd=folder, env=env, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0, start_new_session=True
        )
        assert self._process.stdin and self._process.stdout and self._process.stderr
        self._input = self._process.stdin
        self._outputs = {self._process.stderr: LOG, self._process.stdout: CHANNEL}

    def write(self, data: bytes) -> None:
        while data:
            data = data[self._input.write(data) :]

    def read(self, timeout: float) -> tuple[int, bytes] | None:
        while readable := select.select(list(self._outputs), [], [], timeout)[0]:
            stream = readable[0]
            if data := stream.read(1 << 16):
                return self._outputs[stream], data
            stream.close()
            if self._outputs.pop(stream) == CHANNEL:
                return None
        raise TimeoutError

    def hang_up(self) -> None:
        for stream in (self._input, *self._outputs):
            stream.close()

    def close(self) -> int | None:
        self.hang_up()
        try:
            code = self._process.wait(_SECONDS_TO_EXIT)
        except subprocess.TimeoutExpired:
            self._process.kill()
            code = self._process.wait()
        return code if code >= 0 else 128 - code
