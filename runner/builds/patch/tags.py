"""Whether a release's tag holds the source of its wheel. One made from a source archive has another commit."""

import re
import zipfile
import zlib

from runner.builds import wheels
from runner.builds.patch.tree import SourceTree
from runner.errors import InputError, listing
from runner.model.build import WheelFile
from runner.model.frozen import content_key
from runner.scratch import cache_dir, write_atomically
from runner.services.repository import Repository
from runner.text import count

# From a folder of the wheel to the repository's.
_PLACES = {
    "torch/include/ATen/": "aten/src/ATen/",
    "torch/include/": "",
    "torchgen/packaged/ATen/": "aten/src/ATen/",
    "": "",
}
_COMPARED = re.compile(r"(?!torch/version\.py)(torch|torchgen)/.*\.(py|h|yaml)")
# Newer wheels put each header inside this guard.
_GUARD = re.compile(rb"(#if !defined\(TORCH_STABLE_ONLY\).*?\n).*(\n#else\n#error .*)", re.DOTALL)


def check_tag(repository: Repository, tag: str, commit: str, wheel: WheelFile) -> str:
    """Returns the commit that the wheel reports as its own."""
    memo = cache_dir("indexes") / f"{content_key(wheel.key, commit)}.tag"
    if not memo.exists():
        with wheels.peek(wheel) as archive:
            stated = wheels.stated_commit(archive.read("torch/version.py").decode(errors="replace")) or ""
            if stated != commit and (problem := _difference(SourceTree(repository, commit), archive)):
                raise InputError(
                    f"The tag {tag} of {repository.location} is {commit[:10]}, but the wheel was built from "
                    f"{stated[:10] or 'another commit'}, and {problem}.",
                    f"Move {tag} to the release's unchanged source, or compile the commit with --from-source.",
                )
        write_atomically(memo, stated.encode())
    return memo.read_text()


def _difference(tree: SourceTree, archive: zipfile.ZipFile) -> str:
    """By the checksums in the wheel's directory, which spares its download."""
    members = {}
    for member in archive.infolist():
        folder = next(folder for folder in _PLACES if member.filename.startswith(folder))
        path = _PLACES[folder] + member.filename.removeprefix(folder)
        if _COMPARED.fullmatch(member.filename) and path in tree.entries:
            members[path] = member
    if not members:
        return "the two have no file in common"
    header = next((member for path, member in members.items() if path.endswith(".h")), None)
    guard = _GUARD.fullmatch(archive.read(header)) if header else None
    before, after = guard.groups() if guard else (b"", b"")
    differing = []
    for path, content in sorted(tree.read(members).items()):
        if members[path].CRC not in (zlib.crc32(content), zlib.crc32(before + content + after)):
            differing.append(path)
    return f"of the {count(len(members), 'file')} in both, these differ: {listing(differing, 3)}" if differing else ""
