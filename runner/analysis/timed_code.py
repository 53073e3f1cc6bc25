"""The code that a run has timed, and the files that a reader needs to run it again."""

import re

from runner.analysis.comparison import TimedCode, TimedStatement
from runner.analysis.description import shown_env
from runner.model.matrix import Matrix
from runner.settings import asset_dir

# A long quoted word under a secret's name. `token = torch.randint(…)` and `pad_token="<pad>"` are ordinary code.
_QUOTED_SECRET = re.compile(
    r"""(?i)((?:token|secret|password|passwd|credential|api_?key|access_?key)\w*["']?\]?\s*[:=,]\s*["'])[\w./+=-]{8,}(?=["'])"""
)
_KNOWN_TOKEN = re.compile(r"\b(?:hf_|gh[pousr]_|github_pat_|sk-)[\w-]{20,}")


def timed_code(matrix: Matrix) -> TimedCode:
    secrets = [value for name, value in matrix.env.items() if shown_env(matrix.env)[name] != value and len(value) > 5]

    def shown(text: str) -> str:
        for secret in secrets:
            # With quotes, since to YAML a bare star begins an alias.
            text = re.sub(rf"""(["']?)(?<!\w){re.escape(secret)}(?!\w)\1""", "'***'", text)
        return _KNOWN_TOKEN.sub("***", _QUOTED_SECRET.sub(r"\1***", text))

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
        return {name: matrix.files[name] for name in names if name in matrix.files and not name.endswith(".keep")}
    files, shipped = {matrix.file: matrix.text.encode(), **matrix.files}, asset_dir("matrices")
    own = {path.name: path for path in shipped.iterdir()}
    is_shipped = all(name in own and own[name].read_bytes() == content for name, content in files.items())
    if "--stmt" in matrix.arguments or is_shipped:
        return {}
    # Under the names that the command has for them.
    folder, slash, _ = matrix.arguments[-1].rpartition("/")
    return {folder + slash + name: content for name, content in files.items()}


def _as_text(content: bytes) -> str | None:
    """None for data."""
    text = content.decode("utf-8-sig", errors="replace")
    return None if "\0" in text else text.replace("\r\n", "\n")
