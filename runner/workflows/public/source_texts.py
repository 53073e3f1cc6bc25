"""The parts of a script's source that its labels and its errors may repeat, although the source is not published."""

import ast
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from runner.cases.program.bundle import read_source
from runner.cases.program.own_names import keys_of_code
from runner.errors import InputError
from runner.model.harmless import names_a_credential

# Under any other name, a text that is kept by itself may be a key.
_FOR_A_LABEL = re.compile(
    r"(?i)(.*_)?(label|title|description|desc|mode|op|backend|stmt|setup|code|kind|variant|layout|impl|method|case"
    r"|pattern|arch|kernel|algorithm|choice)s?|ids|((op|case|test|model|kernel|bench)_)?names?"
)
_NAME_FIELDS = ("id", "attr", "name", "arg", "module", "asname")


@dataclass
class SourceTexts:
    # The names in the code, its numbers, and the messages that it raises.
    for_errors: list[str] = field(default_factory=list)
    # The other texts of the script itself, such as those that it loops over.
    for_labels: list[str] = field(default_factory=list)
    # The texts that it keeps in a variable of their own, and those of its modules, which may be a configuration.
    private: list[str] = field(default_factory=list)


def source_texts(sources: Iterable[tuple[str, bytes]], entries: Collection[str]) -> SourceTexts:
    texts = SourceTexts()
    for name, content in sources:
        try:
            tree = read_source(name, name, content).tree
        except InputError:  # for a newer Python than this one
            continue
        _collect(tree, texts, name in entries)
    return texts


def _collect(tree: ast.AST, texts: SourceTexts, is_an_entry: bool) -> None:
    other_texts = texts.for_labels if is_an_entry else texts.private
    texts.for_labels += keys_of_code(ast.walk(tree))
    places: dict[ast.AST, list[str]] = {}
    for node in ast.walk(tree):  # which comes to a node before its children
        names = (getattr(node, own, None) for own in _NAME_FIELDS)
        texts.for_errors += [name for name in names if isinstance(name, str)]
        if isinstance(node, ast.Raise | ast.Assert):
            message = node.exc if isinstance(node, ast.Raise) else node.msg
            places.update(dict.fromkeys(ast.walk(message) if message else (), texts.for_errors))
        elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value and not _is_for_a_label(node):
            places[node.value] = texts.private
        elif isinstance(node, ast.Call | ast.Dict):
            for name, value in _named_values(node):
                if names_a_credential(name):
                    places[value] = texts.private
                elif _FOR_A_LABEL.fullmatch(name) and (is_an_entry or name != "name"):
                    places.update(dict.fromkeys(ast.walk(value), texts.for_labels))
                elif isinstance(value, ast.Constant) and isinstance(value.value, str):
                    places.setdefault(value, [])  # such as a user or a host: only its common words are shown
        elif isinstance(node, ast.Constant):
            is_a_text = isinstance(node.value, str | bytes)
            usual = texts.for_errors if is_an_entry and not is_a_text else other_texts
            places.get(node, usual).append(str(node.value))


def _named_values(node: ast.Call | ast.Dict) -> list[tuple[str, ast.expr]]:
    if isinstance(node, ast.Call):
        return [(keyword.arg or "", keyword.value) for keyword in node.keywords]
    pairs = zip(node.keys, node.values, strict=True)
    return [(str(key.value), value) for key, value in pairs if isinstance(key, ast.Constant)]


def _is_for_a_label(assignment: ast.Assign | ast.AnnAssign) -> bool:
    target = assignment.targets[0] if isinstance(assignment, ast.Assign) else assignment.target
    return isinstance(target, ast.Name) and bool(_FOR_A_LABEL.fullmatch(target.id))
