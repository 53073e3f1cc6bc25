"""YAML bytes to a tree that remembers lines and leaves scalars as they were typed.

PyYAML's own loader would already have turned `no` into False and `010` into 8, and it keeps the
last of two equal keys. So the tree is built from the parser's events, within fixed limits.
"""

import io
import json
from collections.abc import Iterator
from dataclasses import dataclass, field

import yaml

from runner.errors import InputError

MAX_FILE_BYTES = 1024 * 1024
MAX_DEPTH = 32
MAX_NODES = 150_000
MAX_EXPANDED_CHARACTERS = 8 * MAX_FILE_BYTES
# Text pasted from a web page has these. YAML takes them for letters.
_NO_BREAK_SPACE = "\xa0"
_NO_BREAK_ERROR = "this line has a no-break space (U+00A0).", "Type an ordinary space in its place."


@dataclass(slots=True)
class Node:
    file: str
    line: int
    # What this node amounts to once its aliases are written out.
    nodes: int = 1
    characters: int = 0
    height: int = 0

    def error(self, cause: str, remedy: str = "", lines_below: int = 0) -> InputError:
        return InputError(f"{self.file}:{self.line + lines_below}: {cause}", remedy)


@dataclass(slots=True)
class Scalar(Node):
    text: str = ""
    style: str = ""  # empty for a plain scalar, else its quote or block sign


@dataclass(slots=True)
class Sequence(Node):
    items: list[Node] = field(default_factory=list)


@dataclass(slots=True)
class Mapping(Node):
    entries: dict[str, Node] = field(default_factory=dict)
    keys: dict[str, Scalar] = field(default_factory=dict)


def decode(data: bytes, file: str) -> str:
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{file} is larger than the limit of 1 MiB.", "Move code and data into `files`.")
    try:
        return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{file}:{line}: this is not UTF-8 or UTF-16.", "Save the file as UTF-8.") from None


def parse(text: str, file: str) -> Node:
    try:
        return _TreeBuilder(text, file).document()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, file) from None
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise InputError(f"{file}:{line}: a control character is not allowed.", "Remove it.") from None


def _syntax_error(error: yaml.MarkedYAMLError, text: str, file: str) -> InputError:
    lines = text.split("\n")
    index = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
    line = lines[index]
    if "\t" in line[: len(line) - len(line.lstrip())]:
        return InputError(f"{file}:{index + 1}: a tab is used for indentation.", "Indent with spaces.")
    if line.startswith("```"):
        return InputError(f"{file}:{index + 1}: this is a code fence of markdown.", "Remove the lines with ```.")
    for nearby in (index, max(index - 1, 0)):
        if _NO_BREAK_SPACE in lines[nearby]:
            return InputError(f"{file}:{nearby + 1}: {_NO_BREAK_ERROR[0]}", _NO_BREAK_ERROR[1])
    if "nesting depth" in (error.problem or ""):  # libyaml looks ahead, and meets its own limit first
        return InputError(f"{file}:{index + 1}: nested deeper than the limit of {MAX_DEPTH} levels.")
    context = ""
    if error.context and error.context_mark:
        context = f" ({error.context} from line {error.context_mark.line + 1})"
    remedy = "Check the indentation, and quote text that starts with { [ * & or holds ': '."
    return InputError(f"{file}:{index + 1}: not valid YAML: {error.problem}{context}.", remedy)


class _TreeBuilder:
    def __init__(self, text: str, file: str) -> None:
        loader = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader
        self._events: Iterator[yaml.Event] = yaml.parse(text, Loader=loader)
        self._file = file
        self._anchors: dict[str, Node] = {}

    def document(self) -> Node:
        documents = []
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                node = self._node(next(self._events), 0)
                if not (isinstance(node, Scalar) and not node.text):
                    documents.append(node)
        if not documents:
            raise InputError(f"{self._file} is empty.", "A matrix needs at least a `stmt`.")
        if len(documents) > 1:
            raise documents[1].error("a second YAML document starts here.", "Keep one matrix in a file.")
        return documents[0]

    def _node(self, event: yaml.Event, depth: int) -> Node:
        here = Node(self._file, event.start_mark.line + 1 if event.start_mark else 1)
        if depth > MAX_DEPTH:
            raise here.error(f"nested deeper than the limit of {MAX_DEPTH} levels.")
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise here.error(f"*{event.anchor} names no finished anchor.", "Define it above, or quote it.")
            return self._anchors[event.anchor]
        tag = getattr(event, "tag", None)
        if tag not in (None, "tag:yaml.org,2002:str"):
            raise here.error(f"the tag {tag} is not supported.", "Write a plain value, list or mapping.")
        node: Node
        if isinstance(event, yaml.ScalarEvent):
            style = event.style or ('"' if tag else "")
            if not style and _NO_BREAK_SPACE in event.value:
                raise here.error(*_NO_BREAK_ERROR)
            node = Scalar(here.file, here.line, characters=len(event.value), text=event.value, style=style)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = Sequence(here.file, here.line)
            node.items.extend(_with_whole_tuples(self._children(node, depth), event))
        else:
            node = Mapping(here.file, here.line)
            _fill(node, _with_whole_tuples(self._children(node, depth), event))
        if anchor := getattr(event, "anchor", None):
            self._anchors[anchor] = node
        return node

    def _children(self, parent: Node, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            child = self._node(event, depth + 1)
            parent.nodes += child.nodes
            parent.characters += child.characters
            parent.height = max(parent.height, child.height + 1)
            if parent.nodes > MAX_NODES or parent.characters > MAX_EXPANDED_CHARACTERS:
                limit = f"{MAX_NODES:,} values or 8 MiB"
                raise parent.error(f"with its aliases written out, this is past the limit of {limit}.")
            if parent.height > MAX_DEPTH:
                raise parent.error(f"nested deeper than the limit of {MAX_DEPTH} levels.")
            yield child


def _with_whole_tuples(children: Iterator[Node], parent: yaml.Event) -> list[Node]:
    """Between brackets, YAML cuts `(64, 768)` at its comma. Between braces it also takes each later piece for a key."""
    nodes, joined, at = list(children), list[Node](), 0
    step = 2 if isinstance(parent, yaml.MappingStartEvent) else 1
    while at < len(nodes):
        first, end = nodes[at], at + 1
        if getattr(parent, "flow_style", False) and len(joined) % step == step - 1 and _plain(first).startswith("("):
            text = _plain(first)
            while text.count("(") > text.count(")") and end < len(nodes) and _plain(nodes[end]):
                if step == 2 and (not isinstance(value := nodes[end + 1], Scalar) or value.text):
                    break
                text, end = f"{text}, {_plain(nodes[end])}", end + step
            first = Scalar(first.file, first.line, characters=len(text), text=text)
        joined.append(first)
        at = end
    return joined


def _plain(node: Node) -> str:
    return node.text if isinstance(node, Scalar) and not node.style else ""


def _fill(mapping: Mapping, children: list[Node]) -> None:
    own: dict[str, Scalar] = {}
    for key, value in zip(children[::2], children[1::2], strict=True):
        if not isinstance(key, Scalar):
            raise key.error("a key must be plain text.", "Quote text that starts with { or [.")
        if key.text == "<<" and not key.style:
            for source in value.items if isinstance(value, Sequence) else [value]:
                if not isinstance(source, Mapping):
                    raise key.error("`<<` merges mappings only.")
                for name, merged in source.entries.items():
                    mapping.entries.setdefault(name, merged)
                    mapping.keys.setdefault(name, source.keys[name])
            continue
        if key.text in own:
            cause = f"the key '{key.text}' is given twice; the first is on line {own[key.text].line}."
            raise key.error(cause, "Keep one of them.")
        own[key.text] = mapping.keys[key.text] = key
        mapping.entries[key.text] = value
