"""One container, and the processes that are started in it."""

import contextlib
import functools
import io
import shutil
import struct
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any

import docker.errors
import requests

from runner.environments.docker.engine import OWNER_LABEL, engine_errors
from runner.errors import EngineError
from runner.scratch import is_abandoned, owner_tag

ROOT, NOBODY = "0:0", "65534:65534"
CONFINED = {"cap_drop": ["ALL"], "security_opt": ["no-new-privileges"]}
OFFLINE = {**CONFINED, "network_mode": "none"}
# The container lives as long as the runner holds its stdin open, and so cannot outlive even a killed runner.
_WAIT_FOR_THE_HOST = "import signal, sys; signal.signal(signal.SIGCHLD, signal.SIG_IGN); sys.stdin.read()"
# Official images have `python` on PATH, Debian's only `python3`.
PYTHON = ["sh", "-c", 'exec "$(command -v python || command -v python3 || echo python)" "$@"', "python"]
_FRAME_HEADER = struct.Struct(">BxxxI")
# The rest is for the engine and the runner, so that code which eats memory takes only itself down.
_SHARE_OF_MEMORY, _MOST_PROCESSES = 0.85, 8192
_SECONDS_TO_EXIT = 30
_SECONDS_OF_SILENCE_IN_A_COMPILE = 4 * 3600
_GONE = (docker.errors.DockerException, requests.RequestException, OSError)


@functools.cache
def _limits(api: Any) -> dict[str, int]:
    """Of every container."""
    return {"mem_limit": int(api.info()["MemTotal"] * _SHARE_OF_MEMORY), "pids_limit": _MOST_PROCESSES}


def remove_abandoned(api: Any) -> None:
    for container in api.containers(all=True, filters={"label": OWNER_LABEL}):
        if is_abandoned(container["Labels"][OWNER_LABEL]):
            with contextlib.suppress(docker.errors.APIError):
                api.remove_container(container["Id"], force=True, v=True)
    for volume in api.volumes(filters={"label": OWNER_LABEL})["Volumes"] or ():
        if is_abandoned(volume["Labels"][OWNER_LABEL]):
            with contextlib.suppress(docker.errors.APIError):
                api.remove_volume(volume["Name"])


@contextlib.contextmanager
def shared_memory_volume(api: Any) -> Iterator[str]:
    """Too small for anything but pipes. Its name, or nothing from an engine that makes no such volumes."""
    name, options = "", {"type": "tmpfs", "device": "tmpfs", "o": "size=64k,nr_inodes=1m,mode=1777,noexec"}
    with contextlib.ExitStack() as removal:
        with contextlib.suppress(EngineError):
            name = removal.enter_context(temporary_volume(api, options))
        yield name


@contextlib.contextmanager
def temporary_volume(api: Any, options: dict[str, str] | None = None) -> Iterator[str]:
    with engine_errors("making a volume"):
        name = api.create_volume(driver_opts=options, labels={OWNER_LABEL: owner_tag()})["Name"]
    try:
        yield name
    finally:
        with contextlib.suppress(*_GONE):
            api.remove_volume(name)


def tar_of(files: dict[str, bytes]) -> bytes:
    """Readable by all and owned by root."""
    buffer = io.BytesIO()
    folders = {str(parent) for name in files for parent in PurePosixPath(name).parents} - {"."}
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name in sorted({*folders, *files}):
            member = tarfile.TarInfo(name)
            member.type, member.mode = (tarfile.REGTYPE, 0o644) if name in files else (tarfile.DIRTYPE, 0o755)
            member.size = len(files.get(name, b""))
            tar.addfile(member, io.BytesIO(files.get(name, b"")))
    return buffer.getvalue()


def copy_files_out(api: Any, container: str, folder: str, output: Path, suffix: str = "") -> None:
    """The archive is untrusted, so only regular files are taken, and by their last name alone."""
    with tempfile.TemporaryFile(dir=output) as archive:
        with engine_errors("copying files out of a container"):
            archive.writelines(api.get_archive(container, folder)[0])
        archive.seek(0)
        with tarfile.open(fileobj=archive) as tar:
            for member in tar:
                if member.isfile() and member.name.endswith(suffix) and (content := tar.extractfile(member)):
                    with (output / PurePosixPath(member.name).name).open("wb") as target:
                        shutil.copyfileobj(content, target)


class Container:
    def __init__(self, api: Any, image: str, user: str, labels: dict[str, str], host_config: dict[str, Any]) -> None:
        self._api, self._image, self._user, self._host_config = api, image, user, host_config
        self._labels = {**labels, OWNER_LABEL: owner_tag()}
        self._lifeline: _Stream | None = None
        self.id = ""

    def start(self) -> None:
        api = self._api
        with engine_errors("starting a container"):
            settings = {**_limits(api), **self._host_config}
            config = api.create_container_config(
                self._image,
                [*PYTHON[1:], "-c", _WAIT_FOR_THE_HOST],
                entrypoint=PYTHON[:1],
                user=self._user,
                stdin_open=True,
                working_dir="/",
                # One that joins another's network has that one's name.
                hostname=None if self._host_config.get("network_mode", "").startswith("container:") else "build",
                labels=self._labels,
                healthcheck={"test": ["NONE"]},
                host_config=api.create_host_config(auto_remove=True, **settings),
            )
            # Not `create_container`, which would add the client's proxies and their credentials.
            self.id = api.create_container_from_config(config)["Id"]
            self._lifeline = _Stream(api.attach_socket(self.id, {"stdin": 1, "stdout": 1, "stream": 1}))
            api.start(self.id)

    def remove(self) -> None:
        if self.id:
            with contextlib.suppress(*_GONE):
                self._api.remove_container(self.id, force=True, v=True)
            # The engine may be removing it by itself already, which refuses the call above.
            with contextlib.suppress(*_GONE):
                self._api.wait(self.id, timeout=_SECONDS_TO_EXIT, condition="removed")
        if self._lifeline:
            self._lifeline.close()
        self.id, self._lifeline = "", None

    @contextlib.contextmanager
    def running(self) -> Iterator["Container"]:
        try:
            self.start()
            yield self
        finally:
            self.remove()

    def is_alive(self) -> bool:
        """By running something: for a moment after a kill, the engine still calls it running."""
        with engine_errors("checking on a container"):
            try:
                check = self._api.exec_create(self.id, ["true"])["Id"]
                self._api.exec_start(check)
                return bool(self._api.exec_inspect(check)["ExitCode"] == 0)
            except docker.errors.APIError:
                return False

    def copy_in(self, folder: str, archive: bytes | IO[bytes]) -> None:
        with engine_errors("copying files into a container"):
            self._api.put_archive(self.id, folder, archive)

    def copy_folder_in(self, folder: Path, target: str) -> None:
        """Its content comes to belong to the container's user."""

        def owned(member: tarfile.TarInfo) -> tarfile.TarInfo:
            member.uid, member.gid = map(int, self._user.split(":"))
            member.mode |= 0o555 if member.mode & 0o100 else 0o444  # whatever the host's umask
            return member

        with tempfile.TemporaryFile(dir=folder.parent) as archive:
            with tarfile.open(fileobj=archive, mode="w") as tar:
                tar.add(folder, PurePosixPath(target).name, filter=owned)
            archive.seek(0)
            self.copy_in(str(PurePosixPath(target).parent), archive)

    def run(self, command: list[str], folder: str, env: dict[str, str], write: Callable[[str], None]) -> int:
        process = self.execute(command, folder, env)
        with contextlib.suppress(TimeoutError):
            while piece := process.read(_SECONDS_OF_SILENCE_IN_A_COMPILE):
                write(piece[1].decode(errors="replace"))
        code = process.close()
        return 1 if code is None else code

    def execute(self, command: list[str], folder: str, env: dict[str, str]) -> "ContainerProcess":
        with engine_errors("starting a process in a container"):
            execution = self._api.exec_create(self.id, command, stdin=True, environment=env, workdir=folder)["Id"]
            return ContainerProcess(self._api, execution, _Stream(self._api.exec_start(execution, socket=True)))


class _Stream:
    """A hijacked connection. The SDK's own reader has no timeout and no bound on a frame."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self.socket = getattr(connection, "_sock", connection)  # wrapped, except over TLS and SSH

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self.socket.shutdown(2)
        with contextlib.suppress(OSError, ValueError):
            getattr(self._connection, "_response", self._connection).close()
        self.socket.close()


class ContainerProcess:
    def __init__(self, api: Any, execution: str, stream: _Stream) -> None:
        self._api, self._execution, self._stream = api, execution, stream
        self._buffer = bytearray()
        self._source = self._left_in_frame = 0

    def write(self, data: bytes) -> None:
        self._stream.socket.sendall(data)

    def read(self, timeout: float) -> tuple[int, bytes] | None:
        self._stream.socket.settimeout(timeout)
        while True:
            while not self._left_in_frame and len(self._buffer) >= _FRAME_HEADER.size:
                self._source, self._left_in_frame = _FRAME_HEADER.unpack_from(self._buffer)
                del self._buffer[: _FRAME_HEADER.size]
            if self._left_in_frame and self._buffer:
                data = bytes(self._buffer[: self._left_in_frame])
                del self._buffer[: len(data)]
                self._left_in_frame -= len(data)
                return self._source, data
            try:
                received = self._stream.socket.recv(1 << 16)
            except ConnectionError:
                return None
            if not received:
                return None
            self._buffer += received

    def hang_up(self) -> None:
        self._stream.close()

    def close(self) -> int | None:
        self.hang_up()
        deadline = time.monotonic() + _SECONDS_TO_EXIT
        with contextlib.suppress(*_GONE):
            while (state := self._api.exec_inspect(self._execution))["Running"] and time.monotonic() < deadline:
                time.sleep(0.01)
            code: int | None = state["ExitCode"]
            return code
        return None
