"""Compiling a patch in a container of the wheel's image, and adding it to that image as one small layer."""

import datetime
import hashlib
import json
from pathlib import Path
from typing import Any

import docker.errors

from runner.environments.docker.cache import REPOSITORY, image_name, mark_used
from runner.environments.docker.container import NOBODY, OFFLINE, PYTHON, ROOT, Container, copy_files_out, tar_of
from runner.environments.docker.engine import LABEL, OWNER_LABEL, engine_errors, stream_error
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
        if container.run(["python", f"{_STEP}/overlay.py", f"{_STEP}/layer.tar"], "/", {}, log.write):
            raise log.failure(f"Making {summary}")
        copy_files_out(api, container.id, f"{_STEP}/layer.tar", step)
        with engine_errors("saving a patched image"):
            wheel = api.inspect_image(image)
            if _load_with_layer(api, wheel, (step / "layer.tar").read_bytes(), key, summary):
                return
            # Or the image would keep this container's command and owner.
            changes = [
                f"ENTRYPOINT {json.dumps(wheel['Config'].get('Entrypoint') or [''])}",
                f"CMD {json.dumps(wheel['Config'].get('Cmd') or ['python'])}",
            ]
            settings = {"Labels": {LABEL: summary, OWNER_LABEL: ""}}
            api.commit(container.id, REPOSITORY, key, changes="\n".join(changes), conf=settings)


def _load_with_layer(api: Any, wheel: dict[str, Any], layer: bytes, key: str, summary: str) -> bool:
    """Seconds sooner than a commit or a build, which may compare all of torch's files.

    The wheel's own layers are named but not sent. False for an engine that wants them all the same.
    """
    layers = [*wheel["RootFS"]["Layers"], f"sha256:{hashlib.sha256(layer).hexdigest()}"]
    config = {
        "architecture": wheel["Architecture"],
        "os": wheel["Os"],
        "created": datetime.datetime.now(datetime.timezone.utc).isoformat(),
        "config": {**wheel["Config"], "Labels": {LABEL: summary}},
        "rootfs": {"type": "layers", "diff_ids": layers},
    }
    names = [*["present.tar"] * (len(layers) - 1), "layer.tar"]
    manifest = [{"Config": "config.json", "RepoTags": [image_name(key)], "Layers": names}]
    files = {"manifest.json": json.dumps(manifest).encode(), "config.json": json.dumps(config).encode()}
    try:
        return not any(map(stream_error, list(api.load_image(tar_of({**files, "layer.tar": layer})))))
    except docker.errors.APIError:
        return False
