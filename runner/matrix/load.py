"""Where a matrix comes from: a file, a shipped name, the command line or a stored run."""

from dataclasses import replace
from pathlib import Path, PurePosixPath

import yaml

from runner.errors import InputError, suggest
from runner.matrix import document
from runner.matrix.document import Scalar
from runner.matrix.model import Matrix, MatrixSource
from runner.matrix.schema import read_matrix
from runner.settings import asset_dir
from runner.text import one_line

MAX_HELPER_FILE_BYTES = 16 * 1024 * 1024


def shipped_matrices() -> dict[str, Path]:
    return {path.stem: path for path in sorted(asset_dir("matrices").glob("*.yaml"))}


def load_matrix(name_or_path: str) -> Matrix:
    path = _locate(name_or_path)
    try:
        with path.open("rb") as stream:
            data = stream.read(document.MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read the matrix {path}: {error.strerror}.") from None

    def read_file(entry: Scalar) -> tuple[str, bytes]:
        source = path.parent / entry.text
        if not source.is_file():
            raise entry.error(f"{source} is not a file.", "Paths in `files` start at the matrix's folder.")
        if source.stat().st_size > MAX_HELPER_FILE_BYTES:
            raise entry.error(f"{source} is larger than the limit of 16 MiB.", "Generate the data in `setup`.")
        return _name_inside(entry.text), source.read_bytes()

    return read_matrix(document.decode(data, str(path)), str(path), read_file)


def restore_matrix(source: MatrixSource) -> Matrix:
    def read_file(entry: Scalar) -> tuple[str, bytes]:
        name = _name_inside(entry.text)
        if name not in source.files:
            raise entry.error(f"the run holds no copy of {name}.")
        return name, source.files[name]

    return read_matrix(source.text, source.file, read_file)


def inline_matrix(setup: str, stmt: str) -> Matrix:
    """The one-case matrix of `--setup` and `--stmt`. As in `Timer`, torch is already imported."""
    fields = {"name": "Statement", "label": one_line(stmt, 80).replace("{", "{{").replace("}", "}}")}
    text = yaml.safe_dump({**fields, "setup": setup, "stmt": stmt}, default_style='"', sort_keys=False)
    try:
        return restore_matrix(MatrixSource("statement.yaml", text))
    except InputError as error:
        cause = error.cause.split(": ", 1)[1].replace("`setup`", "--setup").replace("`stmt`", "--stmt")
        raise InputError(cause[0].upper() + cause[1:]) from None


def with_distinct_names(matrices: list[Matrix]) -> list[Matrix]:
    """Rows are told apart by their matrix's name, so two matrices cannot share one."""
    named: dict[str, Matrix] = {}
    for matrix in matrices:
        if any(other.source == matrix.source for other in named.values()):
            raise InputError(f"The matrix {matrix.source.file} is given twice.", "Give it once.")
        name = matrix.name
        while name in named:
            name += f" ({matrix.source.file})"
        named[name] = replace(matrix, name=name)
    return list(named.values())


def _locate(name_or_path: str) -> Path:
    path = Path(name_or_path).expanduser()
    if path.exists() and not path.is_dir():
        return path
    shipped = shipped_matrices()
    # `matrices/interp.yaml` is what the README shows, and it should work outside a checkout too.
    if path.stem in shipped and str(path.parent) in (".", "matrices") and path.suffix in ("", ".yaml"):
        return shipped[path.stem]
    raise InputError(f"'{name_or_path}' is neither a file nor a shipped matrix.", suggest(path.stem, shipped))


def _name_inside(entry: str) -> str:
    path = PurePosixPath(entry)
    return path.name if path.is_absolute() or ".." in path.parts else str(path)
