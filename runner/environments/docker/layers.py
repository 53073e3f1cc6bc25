"""Making an image that is another one with one more layer."""

import datetime
import hashlib
import json
import tarfile
from pathlib import Path
from typing import Any

import docker.errors

from runner.environments.docker.cache import REPOSITORY, image_name
from runner.environments.docker.container import Container, copy_files_out
from runner.environments.docker.engine import LABEL, OWNER_LABEL, engine_errors, stream_error
from runner.scratch import scratch_dir

LAYER = "layer.tar"


def save_with_layer(api: Any, container: Container, image: str, folder: str, key: str, summary: str) -> None:
    """The container of `image` has written its changes to `LAYER` in the folder."""
    with scratch_dir() as scratch, engine_errors("saving an image"):
        copy_files_out(api, container.id, f"{folder}/{LAYER}", scratch)
        parent = api.inspect_image(image)
        if _load_with_layer(api, parent, scratch, key, summary):
            return
        container.run(["rm", "-rf", folder], "/", {}, lambda text: None)
        # Or the image would keep this container's command and owner.
        changes = [
            f"ENTRYPOINT {json.dumps(parent['Config'].get('Entrypoint') or [''])}",
            f"CMD {json.dumps(parent['Config'].get('Cmd') or ['python'])}",
        ]
        settings = {"Labels": {LABEL: summary, OWNER_LABEL: ""}}
        api.commit(container.id, REPOSITORY, key, changes="\n".join(changes), conf=settings)


def _load_with_layer(api: Any, parent: dict[str, Any], folder: Path, key: str, summary: str) -> bool:
    """Far sooner than a commit or a build, which may compare all of torch's files.

    The parent's own layers are named but not sent. False for an engine that wants them all the same.
    """
    digest = hashlib.sha256()
    with (folder / LAYER).open("rb") as layer:
        while piece := layer.read(1 << 20):
            digest.update(piece)
    layers = [*parent["RootFS"]["Layers"], f"sha256:{digest.hexdigest()}"]
    config = {
        "architecture": parent["Architecture"],
        "os": parent["Os"],
        "created": datetime.datetime.now(datetime.timezone.utc).isoformat(),
        "config": {**parent["Config"], "Labels": {LABEL: summary}},
        "rootfs": {"type": "layers", "diff_ids": layers},
    }
    names = [*["present.tar"] * (len(layers) - 1), LAYER]
    manifest = [{"Config": "config.json", "RepoTags": [image_name(key)], "Layers": names}]
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "manifest.json").write_text(json.dumps(manifest))
    with tarfile.open(folder / "image.tar", "w") as image:
        for name in ("manifest.json", "config.json", LAYER):
            image.add(folder / name, name)
    try:
        with (folder / "image.tar").open("rb") as archive:
            return not any(map(stream_error, list(api.load_image(archive))))
    except docker.errors.APIError:
        return False
