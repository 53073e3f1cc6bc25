"""Builds as virtual environments in the cache, and workers as processes of the host."""

import contextlib
import os
import platform
import re
import select
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from runner.backends import host
from runner.backends.base import CHANNEL, LOG, CacheEntry, Environment, Machine, Process, Sandbox
from runner.builds import network
from runner.builds.context import STEPS
from runner.builds.log import BuildLog
from runner.builds.model import BackendName, Recipe
from runner.errors import BuildError, InputError
from runner.frozen import content_key
from runner.scratch import cache_dir, link_or_copy, scratch_dir, write_atomically
from runner.settings import asset_dir

# Written last, so an environment without it is half-made. Its time is the last use.
_READY = "torch-ab-ready"
_SECRET = re.compile(r"TOKEN($|_)|SECRET|PASSWORD|CREDENTIAL|API_KEY|^TORCH_AB_|INDEX(_URL)?$")
_SECONDS_TO_EXIT = 30


def _environment_without_secrets(isolated: bool) -> dict[str, str]:
    dropped = ("PYTHONPATH", "PYTHONHOME", "PYTHONOPTIMIZE") if isolated else ("PYTHONOPTIMIZE",)
    return {name: value for name, value in os.environ.items() if name not in dropped and not _SECRET.search(name)}


class LocalBackend:
    name: BackendName = "local"

    def machine(self) -> Machine:
        return host.this_machine()

    def system_of(self, recipe: Recipe) -> str:
        return " ".join([sys.platform, platform.machine(), *platform.libc_ver()])

    def require_gpu(self) -> None:
        host.require_nvidia_driver()

    def cpus_used_by_other_hosts(self) -> set[int]:
        return set()

    def existing(self, target: str) -> Environment:
        if not os.access(target, os.X_OK):
            raise InputError(f"The interpreter {target} is gone.", "Put it back, or start a new run.")
        return Environment(target)

    def has(self, key: str) -> bool:
        return all((cache_dir("environments") / key / name).exists() for name in (_READY, "bin/python"))

    def find(self, key: str) -> Environment | None:
        if not self.has(key):
            return None
        folder = cache_dir("environments") / key
        (folder / _READY).touch()
        return Environment(str(folder / "bin/python"), key)

    def prepare_parent(self, recipe: Recipe) -> None:
        if recipe.toolchain and not shutil.which(os.environ.get("CXX", "c++")):
            raise BuildError("This build needs a C++ compiler on the host.", "Install g++, or use --backend docker.")

    def install(self, key: str, recipe: Recipe, summary: str, context: Path, log: BuildLog) -> Environment:
        from uv import find_uv_bin

        env = {"UV_CACHE_DIR": str(cache_dir("uv")), **os.environ, **network.index_environment(recipe.index)}
        env.pop("UV_INDEX_URL", None)
        if bundle := network.ca_bundle():
            env["SSL_CERT_FILE"] = bundle
        with _whole_or_absent(key, summary) as folder:
            installer = [sys.executable, str(context / "tools/install.py"), "--uv", find_uv_bin(), str(folder)]
            for step in STEPS:
                if _run_logged([*installer, str(context / step)], context, env, log):
                    raise log.failure(f"Installing {summary}")
        return Environment(str(folder / "bin/python"), key, is_new=True)

    def derive(self, key: str, wheel: Environment, summary: str, step: Path, log: BuildLog) -> Environment:
        original = Path(wheel.reference).parents[1]
        with _whole_or_absent(key, summary) as folder:
            shutil.copytree(original, folder, True, shutil.ignore_patterns(_READY), link_or_copy)
            _repoint_scripts(original, folder)
            command = [str(folder / "bin/python"), str(step / "overlay.py")]
            if _run_logged(command, step, _environment_without_secrets(isolated=True), log):
                raise log.failure(f"Making {summary}")
        return Environment(str(folder / "bin/python"), key, is_new=True)

    def run_job(self, environment: Environment, folder: Path, compilers: Path | None, log: BuildLog) -> int:
        # The user's own include and library paths are no part of the wheel's build.
        env = {name: value for name, value in os.environ.items() if name in ("PATH", "HOME", "LD_LIBRARY_PATH")}
        command = [environment.reference, "job.py", str(compilers or "")]
        return _run_logged(command, folder, {**env, "LC_ALL": "C", "TMPDIR": str(folder)}, log)

    def compile(self, builder: Environment, source: Path, flags: dict[str, str], output: Path, log: BuildLog) -> int:
        env = {"CCACHE_DIR": str(cache_dir("ccache")), **_environment_without_secrets(isolated=True), **flags}
        env["PATH"] = f"{Path(builder.reference).parent}{os.pathsep}{env.get('PATH', '')}"
        with scratch_dir() as work:
            script = ["sh", str(asset_dir("docker") / "compile.sh"), str(output)]
            return _run_logged(["tar", "-xf", str(source)], work, env, log) or _run_logged(
                script, work / "source", env, log
            )

    def fetch_shared_wheel(self, key: str, output: Path) -> bool:
        return False  # a registry's wheels are compiled for its images

    @contextlib.contextmanager
    def sandbox(
        self, environment: Environment, files: dict[str, bytes], cpus: Sequence[int], device: str
    ) -> Iterator[Sandbox]:
        with scratch_dir() as folder:
            for name, content in files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(content)
            (folder / "scratch").mkdir()
            yield _LocalSandbox(environment, folder)

    def cached(self) -> list[CacheEntry]:
        return [
            CacheEntry(m.parent.name, "environment", m.read_text(), host.folder_bytes(m.parent), m.stat().st_mtime)
            for m in cache_dir("environments").glob(f"*/{_READY}")
        ]

    def remove(self, entry: CacheEntry) -> None:
        folder = cache_dir("environments") / entry.key
        (folder / _READY).unlink()
        shutil.rmtree(folder)
        # uv's cache holds the same files by hard link, so nothing is freed while it does.
        shutil.rmtree(cache_dir("uv"), ignore_errors=True)


@contextlib.contextmanager
def _whole_or_absent(key: str, summary: str) -> Iterator[Path]:
    folder = cache_dir("environments") / key
    shutil.rmtree(folder, ignore_errors=True)
    try:
        yield folder
        (folder / _READY).write_text(summary)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def _repoint_scripts(original: Path, folder: Path) -> None:
    """`torchrun`, `activate` and the like name their environment, and would start the wheel's code."""
    for script in (folder / "bin").iterdir():
        if script.is_file() and not script.is_symlink() and bytes(original) in (text := script.read_bytes()):
            mode = script.stat().st_mode
            write_atomically(script, text.replace(bytes(original), bytes(folder)))
            script.chmod(mode)


def _run_logged(command: list[str], folder: Path, env: dict[str, str], log: BuildLog) -> int:
    with subprocess.Popen(
        command,
        cwd=folder,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as process:
        try:
            for line in process.stdout or ():
                log.write(line.decode(errors="replace"))
        except BaseException:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    return process.returncode


class _LocalSandbox:
    def __init__(self, environment: Environment, folder: Path) -> None:
        self.root = str(folder)
        self.scratch = str(folder / "scratch")
        self.bytecode_dir = str(cache_dir("bytecode") / content_key(environment.reference))
        self._environment = environment

    def spawn(self, python_code: str, folder: str, env: dict[str, str]) -> Process:
        # A developer's own interpreter may well depend on PYTHONPATH.
        inherited = _environment_without_secrets(isolated=bool(self._environment.key))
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

    def close(self) -> int | None:
        for stream in (self._input, *self._outputs):
            stream.close()
        try:
            code = self._process.wait(_SECONDS_TO_EXIT)
        except subprocess.TimeoutExpired:
            self._process.kill()
            code = self._process.wait()
        return code if code >= 0 else 128 - code
