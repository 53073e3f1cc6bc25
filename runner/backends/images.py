"""Building the images, and keeping track of those that the runner made."""

import base64
import contextlib
import json
import re
from pathlib import Path
from typing import Any

import docker.errors

from runner.backends import engine
from runner.backends.base import CacheEntry
from runner.backends.engine import LABEL
from runner.builds import network
from runner.builds.log import BuildLog
from runner.builds.model import Recipe
from runner.scratch import cache_dir
from runner.settings import setting

REPOSITORY = f"{LABEL}/build"
# Made by `make base-image`, with this Python.
BOOTSTRAPPED_PARENT, BOOTSTRAPPED_PYTHON = f"{LABEL}/base:latest", "3.11"


def nominal_parent(recipe: Recipe) -> str:
    if recipe.cuda_toolkit:
        return setting("CUDA_IMAGE", f"nvidia/cuda:{recipe.cuda_toolkit}.0-cudnn-devel-ubuntu24.04")
    return setting("BASE_IMAGE", f"python:{recipe.python}-slim-bookworm")


def parent_of(api: Any, recipe: Recipe) -> str:
    can_stand_in = recipe.python == BOOTSTRAPPED_PYTHON and not recipe.cuda_toolkit and not setting("BASE_IMAGE")
    if can_stand_in and engine.inspect_image(api, BOOTSTRAPPED_PARENT):
        return BOOTSTRAPPED_PARENT
    return nominal_parent(recipe)


def image_name(key: str) -> str:
    return f"{REPOSITORY}:{key}"


def mark_used(key: str) -> None:
    """An engine does not record when an image was last used."""
    (cache_dir("images") / key).touch()


def last_use(key: str, created: float) -> float:
    marker = cache_dir("images") / key
    return marker.stat().st_mtime if marker.exists() else created


def build_image(api: Any, key: str, recipe: Recipe, summary: str, context: Path, log: BuildLog) -> None:
    if certificates := network.certificates():
        (context / "tools/certificates.pem").write_bytes(certificates)
    secrets = base64.b64encode(json.dumps(network.index_environment(recipe.index)).encode()).decode()
    newest_layer = ""
    try:
        with engine.engine_errors("building an image"):
            events = api.build(
                path=str(context),
                tag=image_name(key),
                # docker/install.py says why FTP_PROXY.
                buildargs={"PARENT": parent_of(api, recipe), **network.proxies(), "FTP_PROXY": secrets},
                labels={LABEL: summary},
                # What the host reaches, a mirror on its loopback included, the build reaches too.
                network_mode=setting("BUILD_NETWORK", "host"),
                rm=True,
                forcerm=True,
                decode=True,
            )
            for event in events:
                if reason := engine.stream_error(event):
                    raise log.failure(f"Installing {summary}", "" if "non-zero code" in reason else reason)
                log.write(text := event.get("stream", ""))
                if layer := re.fullmatch(r" ---> ([0-9a-f]{12})\n", text):
                    newest_layer = layer[1]
    except BaseException:
        _remove_unfinished(api, newest_layer)
        raise


def _remove_unfinished(api: Any, layer: str) -> None:
    """The engine refuses to remove a layer that a finished image shares."""
    with contextlib.suppress(docker.errors.DockerException, OSError):
        if layer and not api.inspect_image(layer)["RepoTags"]:
            api.remove_image(layer)


def cached_images(api: Any) -> list[CacheEntry]:
    entries = []
    for image in api.images(REPOSITORY, filters={"label": LABEL}):
        for name in image["RepoTags"] or ():
            repository, _, key = name.rpartition(":")
            if repository == REPOSITORY:
                last_used = last_use(key, image["Created"])
                entries.append(CacheEntry(key, "image", image["Labels"][LABEL], image["Size"], last_used))
    return entries
