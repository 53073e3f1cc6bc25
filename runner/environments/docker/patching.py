"""Compiling a patch in a container of the wheel's image, and adding it to that image as one small layer."""

from pathlib import Path
from typing import Any

from runner.environments.docker.cache import mark_used
from runner.environments.docker.container import NOBODY, OFFLINE, PYTHON, ROOT, Container, copy_files_out
from runner.environments.docker.engine import LABEL, engine_errors
from runner.environments.docker.layers import LAYER, save_with_layer
from runner.environments.log import BuildLog
from runner.leases import hold
from runner.scratch import exclusive

_JOB, _COMPILERS, _STEP = "/tmp/job", "/opt/compilers", "/opt/torch-ab/overlay"


def run_job(api: Any, image: str, folder: Path, compilers: Path | None, log: BuildLog) -> int:
    binds = [f"{_compiler_volume(api, image, compilers, log)}:{_COMPILERS}:ro"] if compilers else []
    with Container(api, image, NOBODY, {}, {**OFFLINE, "binds": binds}).running() as container:
        container.copy_folder_in(folder, _JOB)
        command = [*PYTHON, "job.py", _COMPILERS if compilers else ""]
        code = container.run(command, _JOB, {"HOME": "/tmp", "LC_ALL": "C"}, log.write)
        copy_files_out(api, container.id, f"{_JOB}/output", folder / "output")
    return code


def _compiler_volume(api: Any, image: str, compilers: Path, log: BuildLog) -> str:
    """One copy serves every wheel of that GCC. No stranger's file is there while it can be written to."""
    hold(name := f"{LABEL}-{compilers.name}")
    with exclusive(name, "the compiler's volume"):
        with engine_errors("making the compiler's volume"):
            api.create_volume(name, labels={LABEL: "compiler"})
        with Container(api, image, ROOT, {}, {**OFFLINE, "binds": [f"{name}:{_COMPILERS}"]}).running() as container:
            if container.run(["test", "-e", "complete"], _COMPILERS, {}, log.write):
                container.copy_folder_in(compilers, _COMPILERS)
                container.run(["touch", "complete"], _COMPILERS, {}, log.write)
    mark_used(name)
    return name


def derive_image(api: Any, key: str, image: str, summary: str, step: Path, log: BuildLog) -> None:
    with Container(api, image, ROOT, {}, OFFLINE).running() as container:
        container.copy_folder_in(step, _STEP)
        if container.run(["python", f"{_STEP}/overlay.py", f"{_STEP}/{LAYER}"], "/", {}, log.write):
            raise log.failure(f"Making {summary}")
        save_with_layer(api, container, image, _STEP, key, summary)
