"""A library's source as one tar file in the cache, so that no later edit reaches a run that has begun."""

import hashlib
import tarfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from runner.leases import hold
from runner.model.frozen import content_key
from runner.scratch import cache_dir, exclusive, scratch_dir

# A wheel cannot hold a file from before 1980.
_FILE_TIME = 946_684_800


class Snapshot(NamedTuple):
    key: str
    # From each file's name to the SHA-256 of its content.
    digests: dict[str, str]


def cached_snapshot(key: str) -> Path | None:
    hold(key)
    if path := next((cache_dir("libraries") / key).glob("*.tar"), None):
        path.parent.touch()  # its last use
    return path


def take_snapshot(paths: Mapping[str, Path], name: str) -> Snapshot:
    with scratch_dir() as scratch:
        (folder := scratch / "snapshot").mkdir()
        _pack(paths, archive := folder / f"{name}.tar")
        # From the copy, so that the key is right even if a file is saved meanwhile.
        digests, programs = _read(archive)
        with exclusive(key := content_key(digests, programs), f"the source of {name}"):
            if not cached_snapshot(key):
                folder.rename(cache_dir("libraries") / key)
    return Snapshot(key, digests)


def _pack(paths: Mapping[str, Path], archive: Path) -> None:
    with tarfile.open(archive, "w") as tar:
        for name, path in sorted(paths.items()):
            member, status = tarfile.TarInfo(f"source/{name}"), path.stat()
            member.size, member.mode = status.st_size, 0o755 if status.st_mode & 0o100 else 0o644
            # Cython keeps a committed .c file unless its .pyx is newer.
            member.mtime = _FILE_TIME + 60 * name.endswith(".pyx")
            with path.open("rb") as stream:
                tar.addfile(member, stream)


def _read(archive: Path) -> tuple[dict[str, str], list[str]]:
    digests = {}
    with tarfile.open(archive) as tar:
        for member in tar:
            digest, stream = hashlib.sha256(), tar.extractfile(member)
            while stream and (chunk := stream.read(1 << 20)):
                digest.update(chunk)
            digests[member.name.removeprefix("source/")] = digest.hexdigest()
        return digests, [member.name for member in tar if member.mode & 0o100]
