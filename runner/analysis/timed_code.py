"""The code that a run has timed, and the files that a reader needs to run it again."""

import functools
from collections.abc import Sequence

from runner.analysis.comparison import TimedCode, TimedStatement
from runner.model.experiment import Experiment
from runner.model.matrix import Matrix
from runner.redaction import without_secrets
from runner.settings import asset_dir

FOLDER_MARK = ".keep"


def timed_code(experiment: Experiment) -> list[TimedCode]:
    with_sources = experiment.options.publish_sources
    return [_code_of(matrix, with_sources) for matrix in with_files_apart(experiment) if matrix.cases]


def source_names(matrix: Matrix) -> list[str]:
    """Among its files, those that are code. Python that a script merely opens is data."""
    if matrix.program and matrix.program.modules:
        return [name for name in matrix.program.modules if name in matrix.files_base64]
    return [name for name in matrix.files_base64 if name.endswith(".py")]


def with_files_apart(experiment: Experiment) -> Sequence[Matrix]:
    """A matrix gets a folder of its own where a reader would have to save two different files under one name."""
    apart, saved = [], dict[str, str | int]()
    for number, matrix in enumerate(experiment.matrices, 1):
        if any(saved.get(name, own) != own for name, own in _identities(matrix, number, experiment).items()):
            matrix = matrix.replace(arguments=(*matrix.arguments[:-1], f"{number}/{matrix.arguments[-1]}"))
        saved |= _identities(matrix, number, experiment)
        apart.append(matrix)
    return apart


def _identities(matrix: Matrix, number: int, experiment: Experiment) -> dict[str, str | int]:
    """Without their texts, it is only known that two matrices are different files."""
    files = _files_to_repeat(matrix, experiment.options.publish_sources)
    if experiment.options.publish_sources:
        return {name: text for name, text in files.items() if text}
    return {matrix.arguments[-1]: number} if files else {}


def _code_of(matrix: Matrix, with_sources: bool) -> TimedCode:
    if matrix.program:
        timings = (case.timing for case in matrix.cases if case.timing and case.timing.stmt)
        parts = list(dict.fromkeys((timing.line, timing.setup, timing.stmt) for timing in timings))
    else:
        used = {name for case in matrix.cases for name in case.variants}
        parts = [(variant.name, variant.setup, variant.stmt) for variant in matrix.variants if variant.name in used]
    statements = [TimedStatement(name, without_secrets(setup), without_secrets(stmt)) for name, setup, stmt in parts]
    files = {
        name: text and without_secrets(text, is_yaml=not name.endswith(".py") and not matrix.program)
        for name, text in _files_to_repeat(matrix, with_sources).items()
    }
    return TimedCode(matrix.name, without_secrets(matrix.setup), tuple(statements), files)


def _files_to_repeat(matrix: Matrix, with_sources: bool) -> dict[str, str | None]:
    """Under the names that the command has for them. There are none for `--stmt`, or for a shipped matrix as it is."""
    sources = {name: matrix.files[name] for name in source_names(matrix)}
    if not matrix.program:
        if matrix.arguments[:1] != ("--matrix",) or _is_shipped(matrix):
            return {}
        sources = {matrix.file: matrix.text.encode(), **sources}
    entries = matrix.program.entries if matrix.program else (matrix.file,)
    others = [*sources, *_other_names(matrix, list(sources))]
    names = [*(name for name in entries if name in others), *others]
    given, first = matrix.arguments[-1].partition("::")[0], next(iter(names), "")
    folder = given.removesuffix(first) if given.endswith(f"/{first}") else ""
    return {folder + name: _as_text(sources[name]) if with_sources and name in sources else None for name in names}


def _other_names(matrix: Matrix, sources: list[str]) -> list[str]:
    """A folder of data stands for its files, whose names are data too."""
    names = [name for name in (*matrix.files_base64, *matrix.withheld_files) if name not in sources]
    folders = sorted(name.removesuffix(FOLDER_MARK) for name in names if name.endswith(f"/{FOLDER_MARK}"))
    # A folder that the program only writes to has just its mark.
    files = (name for name in names if not name.endswith(FOLDER_MARK) or name in matrix.withheld_files)
    return sorted({next((folder for folder in folders if name.startswith(folder)), name) for name in files})


def _is_shipped(matrix: Matrix) -> bool:
    files = {matrix.file: matrix.text.encode(), **matrix.files}
    return shipped_files().issuperset(files.items())


@functools.cache
def shipped_files() -> set[tuple[str, bytes]]:
    """Every reader has these."""
    return {(path.name, path.read_bytes()) for path in asset_dir("matrices").iterdir() if path.is_file()}


def _as_text(content: bytes) -> str:
    return content.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
