"""Compiling a patch in a container of the wheel's image, and adding it to that image as one small layer."""

import json
from pathlib import Path
from typing import Any

from runner.backends import images
from runner.backends.container import CONFINED, NOBODY, OWNER_LABEL, PYTHON, ROOT, Container, copy_files_out
from runner.backends.engine import LABEL, engine_errors
from runner.builds.log import BuildLog
from runner.scratch import exclusive

_OFFLINE = {**CONFINED, "network_mode": "none"}
_JOB, _COMPILERS, _STEP = "/tmp/job", "/opt/compilers", "/opt/torch-ab/overlay"


def run_job(api: Any, image: str, folder: Path, compilers: Path | None, log: BuildLog) -> int:
    binds = [f"{_compiler_volume(api, image, compilers, log)}:{_COMPILERS}:ro"] if compilers else []
    with Container(api, image, NOBODY, {}, {**_OFFLINE, "binds": binds}).running() as container:
        container.copy_folder_in(folder, _JOB)
        command = [*PYTHON, "job.py", _COMPILERS if compilers else ""]
        code = container.run(command, _JOB, {"HOME": "/tmp", "LC_ALL": "C"}, log.write)
        copy_files_out(api, container.id, f"{_JOB}/output", folder / "output")
    return code


def _compiler_volume(api: Any, image: str, compilers: Path, log: BuildLog) -> str:
    """One copy serves every wheel of that GCC. No stranger's file is there while it can be written to."""
    name = f"{LABEL}-{compilers.name}"
    with exclusive(name, "the compiler's volume"):
        with engine_errors("making the compiler's volume"):
            api.create_volume(name, labels={LABEL: "compiler"})
        with Container(api, image, ROOT, {}, {**_OFFLINE, "binds": [f"{name}:{_COMPILERS}"]}).running() as container:
            if container.run(["test", "-e", "complete"], _COMPILERS, {}, log.write):
                container.copy_folder_in(compilers, _COMPILERS)
                container.run(["touch", "complete"], _COMPILERS, {}, log.write)
    images.mark_used(name)
    return name


def derive_image(api: Any, key: str, image: str, summary: str, step: Path, log: BuildLog) -> None:
    """Not by `docker build`, which would take several seconds for each of its lines."""
    with Container(api, image, ROOT, {}, _OFFLINE).running() as container:
        container.copy_folder_in(step, _STEP)
        if container.run(["sh", "-c", f"python {_STEP}/overlay.py && rm -r {_STEP}"], "/", {}, log.write):
            raise log.failure(f"Making {summary}")
        with engine_errors("saving a patched image"):
            wheel = api.inspect_image(image)["Config"]
            # Or the image would keep this container's command and owner.
            changes = [
                f"ENTRYPOINT {json.dumps(wheel.get('Entrypoint') or [''])}",
                f"CMD {json.dumps(wheel.get('Cmd') or ['python'])}",
            ]
            settings = {"Labels": {LABEL: summary, OWNER_LABEL: ""}}
            api.commit(container.id, images.REPOSITORY, key, changes="\n".join(changes), conf=settings)
