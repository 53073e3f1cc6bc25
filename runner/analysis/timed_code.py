"""The code that a run has timed, and the files that a reader needs to run it again."""

import re
from collections.abc import Sequence
from functools import partial

from runner.analysis.comparison import TimedCode, TimedStatement
from runner.analysis.description import shown_env
from runner.model.matrix import Matrix
from runner.settings import asset_dir
from runner.text import without_secrets


def masked(text: str, matrix: Matrix) -> str:
    """Without the secrets of the matrix's `env`, and what else looks like one."""
    for name, shown in shown_env(matrix.env).items():
        if shown != (secret := matrix.env[name]) and len(secret) > 5:
            # With quotes, since to YAML a bare star begins an alias.
            text = re.sub(rf"""(["']?)(?<!\w){re.escape(secret)}(?!\w)\1""", "'***'", text)
    return without_secrets(text)


def with_files_apart(matrices: Sequence[Matrix]) -> list[Matrix]:
    """A matrix gets a folder of its own where a reader would have to save two different files under one name."""
    apart, saved = [], dict[str, bytes]()
    for number, matrix in enumerate(matrices, 1):
        if any(saved.get(name, content) != content for name, content in _files_to_repeat(matrix).items()):
            matrix = matrix.replace(arguments=(*matrix.arguments[:-1], f"{number}/{matrix.arguments[-1]}"))
        saved |= _files_to_repeat(matrix)
        apart.append(matrix)
    return apart


def timed_code(matrix: Matrix) -> TimedCode:
    shown = partial(masked, matrix=matrix)
    if matrix.program:
        timings = dict.fromkeys((case.timing.line, case.timing.stmt) for case in matrix.cases if case.timing)
        statements = [TimedStatement(line, "", shown(stmt)) for line, stmt in timings if stmt]
    else:
        used = {name for case in matrix.cases for name in case.variants}
        statements = [TimedStatement(v.name, shown(v.setup), shown(v.stmt)) for v in matrix.variants if v.name in used]
    files = {name: _as_text(content) for name, content in _files_to_repeat(matrix).items()}
    texts = {name: text and shown(text) for name, text in files.items()}
    return TimedCode(matrix.name, shown(matrix.setup), tuple(statements), texts)


def _files_to_repeat(matrix: Matrix) -> dict[str, bytes]:
    """None where the command says it all: for `--stmt`, and for a shipped matrix as it is."""
    if matrix.program:
        names = dict.fromkeys((*matrix.program.entries, *matrix.files))
        files = {name: matrix.files[name] for name in names if name in matrix.files and not name.endswith(".keep")}
    elif matrix.arguments[:1] != ("--matrix",):
        return {}
    else:
        files = {matrix.file: matrix.text.encode(), **matrix.files}
        own = {path.name: path for path in asset_dir("matrices").iterdir()}
        if all(name in own and own[name].read_bytes() == content for name, content in files.items()):
            return {}
    # Under the names that the command has for them.
    given, first = matrix.arguments[-1].partition("::")[0], next(iter(files), "")
    folder = given.removesuffix(first) if given.endswith(f"/{first}") else ""
    return {folder + name: content for name, content in files.items()}


def _as_text(content: bytes) -> str | None:
    """None for data."""
    text = content.decode("utf-8-sig", errors="replace")
    return None if "\0" in text else text.replace("\r\n", "\n")
