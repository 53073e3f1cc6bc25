"""The source files of one commit, and which includes which."""

import functools
import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from runner.scratch import cache_dir, write_atomically
from runner.services.git import GitError, as_lines
from runner.services.repository import Repository

REGULAR_MODES = ("100644", "100755")
# Python too, since the code generators and inductor write includes.
_SCANNED = ("aten", "c10", "caffe2", "functorch", "tools/autograd", "torch", "torchgen")
# As the patching tool gives them to the compiler.
_QNNPACK = "aten/src/ATen/native/quantized/cpu/qnnpack/"
_SEARCHED = ("aten/src/", "", f"{_QNNPACK}include/", f"{_QNNPACK}src/")
# A macro that stands for a header counts as its include.
_INCLUDE = r'#\s*(?:include\s*|define\s+\w+\s+(?=\S+\.(?:h|hpp|cuh|inc)[>"]))[<"]([^>"\n]+)[>"]'


class Entry(NamedTuple):
    mode: str
    id: str


@functools.lru_cache(maxsize=4)  # a run looks at the same few trees again and again
def _entries(listing: str) -> dict[str, Entry]:
    found = re.findall(r"(\d+) \w+ (\w+)\t([^\0]+)", listing)
    return {path: Entry(mode, id) for mode, id, path in found if ".." not in path.split("/")}


class SourceTree:
    """Includes are read as text, whatever `#if` stands around them, so none that a compiler follows is missed."""

    def __init__(self, repository: Repository, commit: str, near: "SourceTree | None" = None) -> None:
        """Only the files that differ from `near` are read."""
        self.repository, self.commit, self._near = repository, commit, near
        self.entries = _entries(repository.git("ls-tree", "-r", "-z", commit))

    def differing(self, other: "SourceTree") -> list[str]:
        return sorted(p for p in {*self.entries, *other.entries} if self.entries.get(p) != other.entries.get(p))

    def read(self, paths: Iterable[str]) -> dict[str, bytes]:
        """With at most one request to a server. What is no regular file is left out."""
        wanted = [path for path in paths if path in self.entries and self.entries[path].mode in REGULAR_MODES]
        ids = [self.entries[path].id for path in wanted]
        self.repository.fetch_files(ids)
        stream = self.repository.git_bytes("cat-file", "--batch", stdin=as_lines(ids))
        position, contents = 0, {}
        for path in wanted:
            start = stream.index(b"\n", position) + 1
            position = start + int(stream[position:start].split()[2]) + 1
            contents[path] = stream[start : position - 1]
        return contents

    def text(self, path: str) -> str:
        return self.read([path]).get(path, b"").decode(errors="replace")

    def write(self, paths: Iterable[str], folder: Path) -> None:
        for path, content in self.read(paths).items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(content)

    def included_by(self, path: str) -> set[str]:
        """The file and all that it reaches. A header from elsewhere stands under the name that it is included by."""
        return _reachable(path, self._includes)

    def direct_includers_of(self, path: str) -> set[str]:
        """A name that was not located may be meant from any folder above the file, as the C++ API's headers are."""
        parts = path.split("/")
        endings = ("/".join(parts[start:]) for start in range(1, len(parts)))
        names = [path, *(name for name in endings if name not in self.entries)]
        return {includer for name in names for includer in self._includers.get(name, ())}

    def _includes(self, file: str) -> list[str]:
        def located(name: str) -> str:
            for path in (f"{file.rpartition('/')[0]}/{name}", *(folder + name for folder in _SEARCHED)):
                if (plain := posixpath.normpath(path) if "./" in name or "//" in name else path) in self.entries:
                    return plain
            return name

        return list(map(located, self._names.get(file, ())))

    @functools.cached_property
    def _includers(self) -> dict[str, list[str]]:
        includers = defaultdict(list)
        for path in self._names:
            for header in self._includes(path):
                includers[header].append(path)
        return includers

    @functools.cached_property
    def _names(self) -> dict[str, list[str]]:
        if self._near:
            changed = [path for path in self.differing(self._near) if path.startswith(_SCANNED)]
            texts = {path: content.decode(errors="replace") for path, content in self.read(changed).items()}
            return {**self._near._names, **{path: re.findall(_INCLUDE, texts.get(path, "")) for path in changed}}
        memo = cache_dir("indexes") / f"{self.commit}.includes"
        if not memo.exists():
            write_atomically(memo, json.dumps(self._scan()).encode())
        return dict(json.loads(memo.read_bytes()))

    def _scan(self) -> dict[str, list[str]]:
        # Or git would ask a server for each file.
        folders = tuple(f"{folder}/" for folder in _SCANNED)
        files = (entry for path, entry in self.entries.items() if path.startswith(folders))
        self.repository.fetch_files([file.id for file in files if file.mode in REGULAR_MODES])
        plain = ("--no-color", "--no-line-number", "--no-column", "-z", "-I")
        try:
            lines = self.repository.git("grep", *plain, "-F", "-einclude", "-edefine", self.commit, "--", *_SCANNED)
        except GitError as error:
            if error.stderr:
                raise
            lines = ""  # nothing matched
        names: dict[str, list[str]] = defaultdict(list)
        for path, line in re.findall(rf"^{self.commit}:([^\0]+)\0(.*)", lines, re.MULTILINE):
            names[path] += re.findall(_INCLUDE, line)
        return {path: found for path, found in names.items() if found}


def _reachable(start: str, edges: Callable[[str], Iterable[str]]) -> set[str]:
    seen, waiting = {start}, [start]
    while waiting:
        found = set(edges(waiting.pop())) - seen
        seen |= found
        waiting += found
    return seen
