"""`--pytest`: a pytest-benchmark suite."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from runner.cases.expand import Grid, Surroundings
from runner.cases.program.bundle import Bundle, files_under
from runner.cases.program.unlisted import located, unlisted
from runner.errors import InputError
from runner.model.program import Program

_SETTINGS = ("pytest.ini", ".pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg")


def load(pytest: Sequence[str], surroundings: Surroundings) -> list[Grid]:
    return [_load_one(typed, surroundings) for typed in pytest]


def _load_one(typed: str, surroundings: Surroundings) -> Grid:
    place, separator, test = typed.partition("::")
    path = located(place, "--pytest").resolve()
    root = _root_of(path if path.is_dir() else path.parent)
    bundle = Bundle(root, surroundings.provided_modules)
    found = [file for file in files_under(path) if file.suffix == ".py"] if path.is_dir() else [path]
    found = [file for file in found if file.relative_to(root).parts[0] not in surroundings.provided_modules] or found
    texts = {file: file.read_bytes() for file in found}
    if not (tests := [file for file, text in texts.items() if re.search(rb"\bbenchmark", text)]):
        raise InputError(f"Nothing in {typed} uses the `benchmark` fixture.", "For a plain script, use --script.")
    # A fixture of the suite's own may hand it on under another name.
    tests = found if any(file.name == "conftest.py" for file in tests) else tests
    for file in tests:
        folders = [folder for folder in file.parents if folder.is_relative_to(root)]
        search = {own: PurePosixPath(own.relative_to(root)) for own in folders if not (own / "__init__.py").exists()}
        around = (folder / name for folder in folders for name in ("conftest.py", "__init__.py"))
        for module in (file, *filter(Path.is_file, around)):
            bundle.add_module(module, module.relative_to(root).as_posix(), search)
    for name in (name for name in _SETTINGS if (root / name).is_file()):
        bundle.add_file(root / name, name)
    bundle.add_named_data()
    bundle.moved.clear()
    entry = path.relative_to(root).as_posix() + separator + test
    device, arguments = surroundings.options.device, surroundings.arguments
    program = Program(kind="pytest_suite", entries=(entry,), arguments=arguments, device=device)
    return unlisted("--pytest", typed, bundle, program, requires=("pytest", "pytest-benchmark"))


def _root_of(folder: Path) -> Path:
    """The project's top, or else the last folder that pytest would take a `conftest.py` or a package from."""
    above = [folder, *folder.parents]
    if top := next((own for own in above if any((own / name).exists() for name in (*_SETTINGS, ".git"))), None):
        return top
    packages = list(itertools.takewhile(lambda own: (own / "__init__.py").is_file(), above))
    return packages[-1].parent if packages else folder.parent if (folder.parent / "conftest.py").is_file() else folder
