"""The files that come along with a program: the modules that it imports, and the data that it names."""

import ast
import base64
import contextlib
import itertools
import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path, PurePosixPath

from runner.errors import InputError
from runner.text import byte_size
from runner.worker.programs.reading.source import Source

_MOST_FILE_BYTES, _MOST_BYTES, _MOST_FILES_OF_A_FOLDER = 16 << 20, 64 << 20, 2000
# A folder of that name beside a script is a checkout. A copy of it would stand in for both builds' own.
_OF_THE_BUILD = ("torch", "torchvision", "torchgen", "functorch", "numpy")
_OUTSIDE = re.compile(r"(~|\.\.)/[^\n]*|/(?!(proc|sys|dev|usr|etc|opt|lib\w*|s?bin|run)\b)[\w.-]+(/[^\n]*)?")
_PARENTS_TO_SEARCH = 3
# Where modules are looked for, each with the folder among the copies that they go to.
_Folders = dict[Path, PurePosixPath]


class Bundle:
    def __init__(self, root: Path, provided: Collection[str]) -> None:
        """`provided` has the modules that the builds are given, and that no file here may hide."""
        self.root, self._provided = root, {*provided, *_OF_THE_BUILD}
        self.files: dict[str, bytes] = {}
        self.sources: dict[str, Source] = {}
        # The modules that it cannot do without and does not bring itself.
        self.needed: set[str] = set()
        self.moved: dict[str, str] = {}
        self.notes: list[str] = []

    @property
    def files_base64(self) -> dict[str, str]:
        return {name: base64.b64encode(content).decode() for name, content in sorted(self.files.items())}

    def add_module(self, path: Path, name: str, search: _Folders | None = None) -> Source:
        """With all that it imports from `search` and from the root."""
        if name not in self.sources:
            self.add_file(path, name)
            source = self.sources[name] = read_source(path, name, self.files[name])
            folders = {**(search or {}), self.root: PurePosixPath()}
            if re.search(r"\bsys\.path\b", "\n".join(source.lines)):
                folders = {**folders, **{f: PurePosixPath() for f in self._search_path(source) if f not in folders}}
            for module, level, is_needed in _imports(source):
                if 0 < level <= len(packages := PurePosixPath(name).parents):
                    self._add_dotted(path.parents[level - 1], packages[level - 1], module, folders)
                elif not level and not self._add_own(module, folders) and is_needed:
                    self.needed.add(module.partition(".")[0])
        return self.sources[name]

    def add_file(self, path: Path, name: str) -> None:
        try:
            self.files[name] = path.read_bytes()
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        if sum(map(len, self.files.values())) > _MOST_BYTES:
            raise InputError(f"With {path}, the program's files are over the limit of {byte_size(_MOST_BYTES)}.")

    def add_named_data(self) -> None:
        """Whatever a text in its code names, if that is a file or a folder."""
        for name, source in list(self.sources.items()):
            for text in _texts_in(source):
                if inside := self.add_path(text, (Path.cwd(), self.root)):
                    self.moved.update({text: inside} if inside != text else {})
                elif (folder := PurePosixPath(name).parent).name and not os.path.isabs(text):
                    self.add_path(str(folder / text), (self.root,))

    def add_path(self, text: str, folders: Iterable[Path]) -> str:
        """What the program is to get in place of this text, or nothing if it is no path."""
        if not text.strip("./~") or len(text) > 1000 or "\0" in text:
            return ""
        is_outside = bool(_OUTSIDE.fullmatch(text))
        if not is_outside and (os.path.isabs(text) or ".." in PurePosixPath(text).parts):
            return ""
        inside = f"outside/{PurePosixPath(text).name}{'/' * text.endswith('/')}" if is_outside else text
        name = str(PurePosixPath(inside))
        with contextlib.suppress(OSError, RuntimeError):  # a name that is too long, or a home that does not exist
            paths = [(folder / text if text[0] != "~" else Path(text).expanduser()) for folder in folders]
            if path := next((path for path in paths if path.exists()), None):
                return inside if self._add_data(path, name, is_outside) else ""
            if (is_outside or "/" in name) and any(path.parent.is_dir() and path.parent != Path("/") for path in paths):
                self.files[f"{PurePosixPath(name).parent}/.keep"] = b""  # it is going to write there
                return inside
        return ""

    def _add_data(self, path: Path, name: str, is_outside: bool) -> bool:
        if path.is_file():
            if path.stat().st_size > _MOST_FILE_BYTES:
                self.notes.append(f"{path.name} is not copied into the builds, since it is over 16 MiB.")
                return False
            if name not in self.files and path.stem not in self._provided:
                self.add_file(path, name)
            return True
        if not path.is_dir() or name.partition("/")[0] in self._provided:
            return False
        found = list(itertools.islice(files_under(path), _MOST_FILES_OF_A_FOLDER + 1))
        is_small = len(found) <= _MOST_FILES_OF_A_FOLDER and sum(f.stat().st_size for f in found) <= _MOST_FILE_BYTES
        is_shared = path in (Path("/tmp"), Path("/var/tmp"), Path.home())
        if is_outside and not (is_small or is_shared):
            return False  # a data set, which a build on the host can still read
        self.files[f"{name}/.keep"] = b""
        for file in found if is_small and not is_shared else ():
            self.add_file(file, f"{name}/{file.relative_to(path).as_posix()}")
        return True

    def _search_path(self, source: Source) -> list[Path]:
        """Where a script that extends `sys.path` is likely to look."""
        above = [self.root, *self.root.parents[:_PARENTS_TO_SEARCH]]
        named = (
            folder / text for text in _texts_in(source) if re.fullmatch(r"[\w./-]{1,100}", text) for folder in above
        )
        return [*(folder for folder in named if os.path.isdir(folder)), *above]

    def _add_own(self, module: str, folders: _Folders) -> bool:
        """False if it has to be installed."""
        top = module.partition(".")[0]
        if top in self._provided or top == "__main__":
            return True
        is_standard = top in sys.stdlib_module_names
        for folder, base in folders.items():
            if (not is_standard or _file_of(folder, [top])) and self._add_dotted(folder, base, module, folders):
                return True
        return is_standard

    def _add_dotted(self, folder: Path, base: PurePosixPath, module: str, folders: _Folders) -> bool:
        parts = [part for part in module.split(".") if part]
        files = list(filter(None, (_file_of(folder, parts[: length + 1]) for length in range(len(parts)))))
        for file in files:
            self.add_module(file, str(base / file.relative_to(folder).as_posix()), folders)
        return bool(files)


def read_source(path: Path | str, name: str, content: bytes) -> Source:
    try:
        return Source(name, content)
    except SyntaxError as error:
        raise InputError(f"{path}:{error.lineno or 1}: this is not valid Python: {error.msg}.") from None
    except (ValueError, MemoryError, RecursionError):
        raise InputError(f"{path} cannot be read as Python.", "Save it as UTF-8.") from None


def files_under(folder: Path) -> Iterator[Path]:
    """Without hidden folders, environments and the runner's own results."""
    for parent, folders, names in os.walk(folder):
        if {"pyvenv.cfg", "run.json", "bisect.json", "profile.json"} & set(names):
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__pycache__")))
        yield from (path for name in sorted(names) if name[0] != "." and (path := Path(parent, name)).is_file())


def _file_of(folder: Path, parts: list[str]) -> Path | None:
    candidates = folder.joinpath(*parts, "__init__.py"), folder.joinpath(*parts[:-1], f"{parts[-1]}.py")
    return next((path for path in candidates if os.path.isfile(path)), None)


def _imports(source: Source) -> Iterator[tuple[str, int, bool]]:
    """Each with its number of dots, and whether it is needed: one under `try` or `if` may be for elsewhere."""
    for node in ast.walk(source.tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            around = [outer for outer in source.ancestors(node) if isinstance(outer, ast.Try | ast.If)]
            is_needed = all(isinstance(outer, ast.If) and "__main__" in source.text_of(outer.test) for outer in around)
            prefix = f"{node.module or ''}." if isinstance(node, ast.ImportFrom) else ""
            yield from ((prefix + alias.name, getattr(node, "level", 0), is_needed) for alias in node.names)


def _texts_in(source: Source) -> list[str]:
    """Of an f-string, only the start can be the start of a path."""
    constants = (node for node in ast.walk(source.tree) if isinstance(node, ast.Constant))
    starts = (n for n in constants if not isinstance(o := source.parents[n], ast.JoinedStr) or o.values[0] is n)
    return list(dict.fromkeys(node.value for node in starts if isinstance(node.value, str)))
