"""Building virtual environments, and compiling on the host."""

import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from uv import find_uv_bin

from runner.environments.base import Compile, Environment
from runner.environments.log import BuildLog
from runner.environments.steps import STEPS
from runner.environments.venv import supervisor
from runner.environments.venv.cache import READY, whole_or_absent
from runner.errors import BuildError
from runner.leases import hold, holding
from runner.model.build import Recipe
from runner.model.frozen import content_key
from runner.scratch import cache_dir, link_or_copy, scratch_dir, write_atomically
from runner.services import network
from runner.settings import asset_dir, environment_without_secrets

# Those of the shell's variables that change what a compile of PyTorch or of an extension gives.
_BUILD_VARIABLE = re.compile(
    r"CC|CXX|\w*(C|CXX|CPP|LD|NVCC_)FLAGS|CPATH|LIBRARY_PATH|DEBUG\w*|REL_WITH_DEB_INFO|BLAS|CUDA_(HOME|PATH)|CUDACXX"
    r"|(USE|CMAKE|ATEN|CUDNN|MKLDNN)_\w+|BUILD_(?!ID|NUMBER|URL|TAG|DISPLAY_NAME)\w+"
)


class VenvBuilder:
    def obstacle(self, python: str = "") -> str:
        return ""

    def system_of(self, recipe: Recipe) -> str:
        toolchain = [_toolchain_key(recipe.gcc)] if recipe.toolchain else []
        return " ".join([sys.platform, platform.machine(), *platform.libc_ver(), *toolchain])

    def prepare_parent(self, recipe: Recipe) -> None:
        if recipe.toolchain and not shutil.which(os.environ.get("CXX", "c++")):
            raise BuildError("This build needs a C++ compiler on the host.", "Install g++, or use --backend docker.")

    def install(self, key: str, recipe: Recipe, summary: str, steps: Path, log: BuildLog) -> None:
        with whole_or_absent(key, summary) as folder:
            _take_steps(STEPS, folder, recipe, summary, steps, log)

    def extend(self, key: str, bare: Environment, recipe: Recipe, summary: str, steps: Path, log: BuildLog) -> None:
        with whole_or_absent(key, summary) as folder:
            _link_copy(Path(bare.home), folder)
            _take_steps(STEPS[-1:], folder, recipe, summary, steps, log)

    def derive(self, key: str, wheel: Environment, summary: str, step: Path, log: BuildLog) -> None:
        with whole_or_absent(key, summary) as folder:
            _link_copy(Path(wheel.home), folder)
            command = [str(folder / "bin/python"), str(step / "overlay.py")]
            if _run_logged(command, step, environment_without_secrets(isolated=True), log):
                raise log.failure(f"Making {summary}")

    def run_job(self, environment: Environment, folder: Path, compilers: Path | None, log: BuildLog) -> int:
        # The user's own include and library paths are no part of the wheel's build.
        env = {name: value for name, value in os.environ.items() if name in ("PATH", "HOME", "LD_LIBRARY_PATH")}
        command = [environment.reference, "job.py", str(compilers or "")]
        return _run_logged(command, folder, {**env, "LC_ALL": "C", "TMPDIR": str(folder)}, log)

    def compile(self, job: Compile, log: BuildLog) -> int:
        """One cache serves all, since code on the host could write to any."""
        hold("ccache")
        env = {"CCACHE_DIR": str(cache_dir("ccache")), **environment_without_secrets(isolated=True), **job.variables}
        env["PATH"] = f"{Path(job.builder.reference).parent}{os.pathsep}{env.get('PATH', '')}"
        with scratch_dir() as work:
            script = ["sh", str(asset_dir("docker") / "compile.sh"), str(job.output)]
            unpacking = ["tar", "-xf", str(job.source)]
            return _run_logged(unpacking, work, env, log) or _run_logged(script, work / "source", env, log)


def _toolchain_key(gcc: int) -> str:
    """The compiler is chosen as docker/compile.sh chooses it. An upgrade changes its file."""
    compiler = next(filter(None, map(shutil.which, (os.environ.get("CXX", ""), f"g++-{gcc}", "c++"))), None)
    variables = {name: value for name, value in os.environ.items() if _BUILD_VARIABLE.fullmatch(name)}
    return content_key(compiler and [os.path.realpath(compiler), os.path.getmtime(compiler)], variables)


def _take_steps(names: Sequence[str], folder: Path, recipe: Recipe, summary: str, steps: Path, log: BuildLog) -> None:
    installer = [sys.executable, str(steps / "tools/install.py"), "--uv", find_uv_bin(), str(folder)]
    with holding("uv"):
        for name in names:
            if _run_logged([*installer, str(steps / name)], steps, network.uv_environment(recipe.index), log):
                raise log.failure(f"Installing {summary}")


def _link_copy(original: Path, folder: Path) -> None:
    # uv's lock must be another file for each environment.
    shutil.copytree(original, folder, True, shutil.ignore_patterns(READY, ".lock"), link_or_copy)
    # `torchrun`, `activate` and the like name their environment, and would start the original's code.
    for script in (folder / "bin").iterdir():
        if script.is_file() and not script.is_symlink() and bytes(original) in (text := script.read_bytes()):
            mode = script.stat().st_mode
            write_atomically(script, text.replace(bytes(original), bytes(folder)))
            script.chmod(mode)


def _run_logged(command: list[str], folder: Path, env: dict[str, str], log: BuildLog) -> int:
    """In a session of its own, the supervisor outlives whatever ends the runner, and then ends the command."""
    supervised = [sys.executable, "-I", "-S", supervisor.__file__, *command]
    streams: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(
        supervised, cwd=folder, env=env, errors="replace", start_new_session=True, **streams
    ) as process:
        assert process.stdin and process.stdout
        try:
            for line in process.stdout:
                log.write(line)
        finally:
            process.stdin.close()
            process.wait()  # the folder is removed next, and nothing may still write to it
    return process.returncode
