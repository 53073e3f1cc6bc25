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
from typing import NamedTuple

from packaging.utils import canonicalize_name

from runner.cases.program.imports import imports_of
from runner.cases.program.project import project_around, python_path
from runner.errors import InputError
from runner.text import byte_size
from runner.worker.programs.folder import FROM_PYTHONPATH, FROM_THE_PROJECT, OUTSIDE
from runner.worker.programs.reading import notebook
from runner.worker.programs.reading.source import Source

_MOST_FILE_BYTES, _MOST_BYTES, _MOST_FILES_OF_A_FOLDER = 16 << 20, 64 << 20, 2000
# A folder of that name beside a script is a checkout. A copy of it would stand in for both builds' own.
_OF_THE_BUILD = ("torch", "torchvision", "torchgen", "functorch", "numpy")
_OUTSIDE = re.compile(r"(~|\.\.)/[^\n]*|/(?!(proc|sys|dev|usr|etc|opt|lib\w*|s?bin|run)\b)[\w.-]+(/[^\n]*)?")
_RELATIVE_FILE = re.compile(r"(\w[\w.-]*/)*\w[\w.-]*")
_PARENTS_TO_SEARCH = 3
# Where modules are looked for, each with the folder among the copies that they go to.
_Folders = dict[Path, PurePosixPath]


class _Module(NamedTuple):
    path: Path
    name: str
    # Where its own imports are looked for.
    folders: _Folders


class Bundle:
    def __init__(self, root: Path, provided: Collection[str]) -> None:
        """`provided` has the modules that the builds are given, and that no file here may hide."""
        self.root, self._provided = root, {*provided, *_OF_THE_BUILD}
        self.files: dict[str, bytes] = {}
        self.sources: dict[str, Source] = {}
        self.moved: dict[str, str] = {}
        self.notes: list[str] = []
        project = project_around(root)
        self.declared = project.declared
        self._elsewhere = dict.fromkeys(python_path(), PurePosixPath(FROM_PYTHONPATH))
        self._elsewhere |= {
            own: PurePosixPath(FROM_THE_PROJECT) for own in project.folders if own not in self._elsewhere
        }
        # The files that are run, and for each file those and the installed modules that it cannot do without.
        self._entries: list[str] = []
        self._needed_files: dict[str, list[str]] = {}
        self._needed_modules: dict[str, set[str]] = {}

    @property
    def files_base64(self) -> dict[str, str]:
        return {name: base64.b64encode(content).decode() for name, content in sorted(self.files.items())}

    def add_module(self, path: Path, name: str, search: _Folders | None = None) -> Source:
        """With all that it imports from `search`, the root, PYTHONPATH and the enclosing project."""
        self._entries.append(name)
        pending = [_Module(path, name, {**(search or {}), self.root: PurePosixPath()})]
        while pending:
            if (module := pending.pop()).name not in self.sources:
                pending += self._read(module)
        return self.sources[name]

    def run_sources(self) -> list[Source]:
        """Those that a run is sure to import."""
        names = list(dict.fromkeys(self._entries))
        for name in names:  # which grows
            names += [other for other in dict.fromkeys(self._needed_files[name]) if other not in names]
        return [self.sources[name] for name in names]

    def needed(self) -> set[str]:
        """The modules that it cannot do without and does not bring itself."""
        return {module for source in self.run_sources() for module in self._needed_modules[source.name]}

    def _read(self, module: _Module) -> list[_Module]:
        """Gives the user's own modules that it imports."""
        path, name, folders = module
        self.add_file(path, name)
        source = self.sources[name] = read_source(path, name, self.files[name])
        if re.search(r"\bsys\.path\b", "\n".join(source.lines)):
            folders = {**folders, **{f: PurePosixPath() for f in self._search_path(source) if f not in folders}}
        imported, packages = [], PurePosixPath(name).parents
        self._needed_files[name], self._needed_modules[name] = [], set()
        is_in_a_package = name not in self._entries and (path.parent / "__init__.py").is_file()
        for dotted, level, is_needed in imports_of(source, is_in_a_package):
            found: list[_Module] | None = []
            if not level:
                found = self._find(dotted, folders)
            elif level <= len(packages):
                found = _modules_in(path.parents[level - 1], packages[level - 1], dotted, folders)
            imported += found or []
            if is_needed and found is None:
                self._needed_modules[name].add(dotted.partition(".")[0])
            elif is_needed and found:
                self._needed_files[name] += [own.name for own in found]
        return imported

    def add_file(self, path: Path, name: str) -> None:
        self.files[name] = read_content(path, name in self._entries)
        if sum(map(len, self.files.values())) > _MOST_BYTES:
            raise InputError(f"With {path}, the program's files are over the limit of {byte_size(_MOST_BYTES)}.")

    def add_named_data(self) -> None:
        """Whatever a text in its code names, if that is a file or a folder."""
        for name, source in list(self.sources.items()):
            top, _, rest = name.partition("/")
            if top in (FROM_PYTHONPATH, FROM_THE_PROJECT):
                self._add_data_beside(name, next(own for own in self._elsewhere if (own / rest).is_file()) / rest)
                continue
            for text in _texts_in(source):
                if inside := self.add_path(text, (Path.cwd(), self.root)):
                    self.moved.update({text: inside} if inside != text else {})
                elif (folder := PurePosixPath(name).parent).name and not os.path.isabs(text):
                    self.add_path(str(folder / text), (self.root,))

    def _add_data_beside(self, name: str, path: Path) -> None:
        """A library's texts are taken to name only files of its own."""
        for text in (text for text in _texts_in(self.sources[name]) if _RELATIVE_FILE.fullmatch(text)):
            if os.path.isfile(path.parent / text):
                self._add_data(path.parent / text, str(PurePosixPath(name).parent / text), False)

    def add_path(self, text: str, folders: Iterable[Path]) -> str:
        """What the program is to get in place of this text, or nothing if it is no path."""
        if not text.strip("./~") or len(text) > 1000 or "\0" in text:
            return ""
        is_outside = bool(_OUTSIDE.fullmatch(text))
        if not is_outside and (os.path.isabs(text) or ".." in PurePosixPath(text).parts):
            return ""
        inside = f"{OUTSIDE}/{PurePosixPath(text).name}{'/' * text.endswith('/')}" if is_outside else text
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

    def _find(self, dotted: str, folders: _Folders) -> list[_Module] | None:
        """None if it has to be installed."""
        top = dotted.partition(".")[0]
        if top in self._provided or top == "__main__":
            return []
        is_standard = top in sys.stdlib_module_names
        # An installed module goes before one of the project, which is only on the path once it is installed itself.
        is_installed = is_standard or canonicalize_name(top) in self.declared
        others = {
            own: base for own, base in self._elsewhere.items() if base.name == FROM_PYTHONPATH or not is_installed
        }
        for folder, base in (*folders.items(), *others.items()):
            if (not is_standard or _file_of(folder, [top])) and (found := _modules_in(folder, base, dotted, folders)):
                return found
        return [] if is_standard else None


def _modules_in(folder: Path, base: PurePosixPath, dotted: str, folders: _Folders) -> list[_Module]:
    """The module, and the packages above it."""
    parts = [part for part in dotted.split(".") if part]
    files = filter(None, (_file_of(folder, parts[: length + 1]) for length in range(len(parts))))
    return [_Module(file, str(base / file.relative_to(folder).as_posix()), folders) for file in files]


def read_content(path: Path, is_to_run: bool = True) -> bytes:
    try:
        content = path.read_bytes()
        return notebook.without_outputs(content) if is_to_run and notebook.is_a_notebook(path.name) else content
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError:
        raise InputError(f"{path} cannot be read as a notebook.", "Save it again from Jupyter.") from None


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


def _texts_in(source: Source) -> list[str]:
    """Of an f-string, only the start can be the start of a path."""
    constants = (node for node in ast.walk(source.tree) if isinstance(node, ast.Constant))
    starts = (n for n in constants if not isinstance(o := source.parents[n], ast.JoinedStr) or o.values[0] is n)
    return list(dict.fromkeys(node.value for node in starts if isinstance(node.value, str)))
