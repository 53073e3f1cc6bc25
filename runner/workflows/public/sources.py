"""A matrix's files and code as they may be published."""

import base64
import re
from collections.abc import Iterator, Sequence

import yaml

from runner.analysis.timed_code import FOLDER_MARK, shipped_files, source_names
from runner.model.echoes import Echoes
from runner.model.harmless import HIDDEN
from runner.model.matrix import Matrix
from runner.redaction import without_secrets

# In code, a shorter value is masked only where it is a whole text. It may as well be a package or a function.
_SHORTEST_ANYWHERE = 12


class CodeFilter:
    """For what the user wrote, and what is shown as it is but for withheld values and what the scanner finds."""

    def __init__(self, withheld: Sequence[str]) -> None:
        self._withheld, self._echoes = withheld, Echoes(withheld, shortest=_SHORTEST_ANYWHERE)

    def code(self, code: str) -> str:
        for value in self._withheld:
            code = re.sub(rf"""(["']){re.escape(value)}\1""", rf"\1{HIDDEN}\1", code)
        return without_secrets(self._echoes.masked(code))

    def matrix_text(self, text: str) -> str:
        """YAML has many ways to write one value, so the parser says where they are."""
        try:
            places = {(own.start_mark.index, own.end_mark.index) for own in self._withheld_scalars(yaml.compose(text))}
        except (yaml.YAMLError, RecursionError):
            return ""
        for start, end in sorted(places, reverse=True):
            # An anchor stays, and so does the end of a block's last line. A bare star would begin an alias.
            anchor = re.match(r"(&\S+\s+)?", text[start:end])
            ending = "\n" if text[start:end].endswith("\n") else ""
            text = f"{text[:start]}{anchor[0] if anchor else ''}'{HIDDEN}'{ending}{text[end:]}"
        return without_secrets(self.code(text), is_yaml=True)

    def _withheld_scalars(self, root: yaml.Node | None) -> Iterator[yaml.Node]:
        pending, seen = [root] if root else [], set[int]()
        while pending:
            node = pending.pop()
            if id(node) in seen:
                continue
            seen.add(id(node))
            if isinstance(node, yaml.MappingNode):
                pending += [value for _, value in node.value]
            elif isinstance(node, yaml.SequenceNode):
                pending += node.value
            elif node.value in self._withheld:
                yield node


def data_of(matrix: Matrix) -> list[bytes]:
    sources = set(source_names(matrix))
    others = (name for name in matrix.files if name not in sources and not name.endswith(FOLDER_MARK))
    return [matrix.files[name] for name in others]


def with_public_files(matrix: Matrix, with_sources: bool, shown: CodeFilter) -> Matrix:
    """Any other file keeps only its name. Of a folder of data, the files' names are data too."""
    sources = set(source_names(matrix))
    folders = sorted(name.removesuffix(FOLDER_MARK) for name in matrix.files if name.endswith(f"/{FOLDER_MARK}"))
    files, sizes = dict[str, str](), dict[str, int]()
    for name, content in matrix.files.items():
        folder = next((own for own in folders if name.startswith(own)), "")
        if (name, content) in shipped_files():
            files[name] = matrix.files_base64[name]
        elif name in sources and with_sources:
            code = shown.code(content.decode("utf-8-sig", errors="replace"))
            files[name] = base64.b64encode(code.encode()).decode()
        elif name in sources or not folder:
            files[name], sizes[name] = "", len(content)
        elif not name.endswith(FOLDER_MARK):
            files[folder + FOLDER_MARK] = ""
            sizes[folder] = sizes.get(folder, 0) + len(content)
    text = matrix.text
    if (matrix.file, text.encode()) not in shipped_files():
        text = shown.matrix_text(text) if with_sources else ""
    return matrix.replace(text=text, files_base64=files, withheld_files=sizes)
