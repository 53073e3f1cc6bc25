"""What a backend is given for one compile: the source, and the compiler caches that it may use."""

import io
import tarfile
from pathlib import Path

from runner.environments.base import Caches
from runner.model.build import Recipe, Source
from runner.model.frozen import content_key
from runner.services.repository import Repository


def compiler_caches(source: Source, builder: Recipe, repository: Repository) -> Caches:
    is_on_main = repository.is_ancestor(source.commit, repository.main_branch())
    # The compile of torchvision imports the side's torch, which may be a PR's.
    place = repository.location, builder.without_locations().torch
    own = "" if is_on_main else content_key(*place, source.line or source.commit)
    return Caches(own, shared=content_key(*place))


def pack_tree(tree: Path, commit: str, archive: Path) -> None:
    """The history stays behind. A bare HEAD is enough for the build to stamp its commit."""

    def without_git(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        member.uid = member.gid = 0
        return None if Path(member.name).name == ".git" else member

    with tarfile.open(archive, "w") as tar:
        tar.add(tree, "source", filter=without_git)
        for name, content in (("HEAD", f"{commit}\n".encode()), ("objects/.keep", b""), ("refs/.keep", b"")):
            member = tarfile.TarInfo(f"source/.git/{name}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
