"""`--matrix`: a file, or the name of a shipped one."""

import os
from collections.abc import Sequence
from pathlib import Path

from runner.cases.expand import Grid
from runner.cases.matrix_file import document
from runner.cases.matrix_file.grid import read_grid
from runner.errors import InputError, suggest
from runner.settings import asset_dir

MAX_HELPER_FILE_BYTES = 16 * 1024 * 1024


def shipped_matrices() -> dict[str, Path]:
    return {path.stem: path for path in sorted(asset_dir("matrices").glob("*.yaml"))}


def load(matrix: Sequence[str]) -> list[Grid]:
    return list(map(_load_one, matrix))


def arguments_for(typed: str) -> list[str]:
    is_local = os.path.isabs(typed) or typed.startswith(("~", ".."))
    return ["--matrix", Path(typed).name if is_local else typed]


def _load_one(typed: str) -> Grid:
    path = _locate(typed)
    try:
        with path.open("rb") as stream:
            data = stream.read(document.MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read the matrix {path}: {error.strerror}.") from None

    def read_file(entry: document.Scalar) -> bytes:
        source = path.parent / entry.text
        if not source.is_file():
            raise entry.error(f"{source} is not a file.", "Paths in `files` start at the matrix's folder.")
        if source.stat().st_size > MAX_HELPER_FILE_BYTES:
            raise entry.error(f"{source} is larger than the limit of 16 MiB.", "Generate the data in `setup`.")
        return source.read_bytes()

    return read_grid(document.decode(data, str(path)), str(path), arguments_for(typed), typed, read_file)


def _locate(typed: str) -> Path:
    path, shipped = Path(os.path.expanduser(typed)), shipped_matrices()
    if path.exists() and not path.is_dir():
        return path
    # `matrices/interp.yaml` is what the README shows, and it should work outside a checkout too.
    if path.stem in shipped and str(path.parent) in (".", "matrices") and path.suffix in ("", ".yaml"):
        return shipped[path.stem]
    raise InputError(f"'{typed}' is neither a file nor a shipped matrix.", suggest(path.stem, shipped))
