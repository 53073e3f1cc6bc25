"""The images and volumes that the runner made."""

import datetime
from dataclasses import dataclass
from typing import Any

from runner.environments.base import CacheEntry, Environment
from runner.environments.docker import engine
from runner.environments.docker.engine import LABEL
from runner.scratch import cache_dir

REPOSITORY, CCACHE_PREFIX = f"{LABEL}/build", f"{LABEL}-ccache"


def image_name(key: str) -> str:
    return f"{REPOSITORY}:{key}"


def mark_used(key: str) -> None:
    """An engine does not record when an image was last used."""
    (cache_dir("images") / key).touch()


@dataclass(frozen=True)
class ImageCache:
    api: Any

    def has(self, key: str) -> bool:
        return engine.inspect_image(self.api, image_name(key)) is not None

    def use(self, key: str) -> Environment:
        mark_used(key)
        return Environment(image_name(key), key, home="/opt/venv")

    def entries(self) -> list[CacheEntry]:
        with engine.engine_errors("listing images"):
            images = self.api.images(filters={"label": LABEL})
            volumes = self.api.df()["Volumes"] if self.api.volumes(filters={"label": LABEL})["Volumes"] else []
        return [
            CacheEntry(key, "image", image["Labels"][LABEL], image["Size"], _last_use(key, image["Created"]))
            for image in images
            for repository, key in engine.names_of(image)
            if repository == REPOSITORY
        ] + [_volume_entry(volume) for volume in volumes if LABEL in (volume["Labels"] or {})]

    def remove(self, entry: CacheEntry) -> None:
        with engine.engine_errors(f"removing {entry.key}"):
            if entry.kind == "volume":
                self.api.remove_volume(entry.key)
            else:
                self.api.remove_image(image_name(entry.key))
        (cache_dir("images") / entry.key).unlink(missing_ok=True)


def _last_use(key: str, created: float) -> float:
    marker = cache_dir("images") / key
    return marker.stat().st_mtime if marker.exists() else created


def _volume_entry(volume: dict[str, Any]) -> CacheEntry:
    name = volume["Name"]
    created = datetime.datetime.fromisoformat(volume["CreatedAt"].replace("Z", "+00:00")).timestamp()
    description = "compiler cache" if name.startswith(CCACHE_PREFIX) else "a compiler for patching wheels"
    return CacheEntry(name, "volume", description, volume["UsageData"]["Size"], _last_use(name, created))
