"""The definitions of a C++ file, by its brackets. Macros are not expanded."""

import bisect
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from runner.analysis.outline.definition import Definition, Kind

_COMMENT_OR_STRING = re.compile(
    r"""//.*|/\*(?s:.*?)\*/|R"(\w*)\((?s:.*?)\)\1"|"(?:\\(?s:.)|[^"\\\n])*"|(?<!\w)'(?:\\.|[^'\\\n])+'"""
)
_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(\w*)[ \t]*(\w*)(?:\\\n|.)*", re.MULTILINE)
_WORD = re.compile(r"\b[A-Za-z_]\w*")
# What comes before a member's name. An arrow with a space behind it is that of a function's result.
_ACCESS = re.compile(r"(?P<owner>[\w.>-]*)(?P<sign>(?<!\.)\.\s*|(?<!-)->|::\s*)\Z")
_LONGEST_ACCESS = 80
_DECLARATION = re.compile(r"\b(\w+)(?:\s+const)?[\s&*]+(?=(\w+)\s*[,;)=({:])")
# Unlike that, it takes no product such as `a * b` for one.
_VARIABLE = re.compile(r"(?!(?:return|else|case)\b)\b\w+>*(?:[&*]*\s+|\s+[&*]+)(\w+)\s*(?:[,;)({]|=(?!=)|:(?!:))")
_CALLEE = re.compile(r"(\w+)\s*[({]")
_OPENED_NAMESPACE = re.compile(r"(?<!using )\bnamespace\s+([\w:]+)")
_BRACKET = re.compile(r"[{}();]")
_NAMESPACE = re.compile(r"\s*((inline\s+)?namespace\b[^=]*|extern\s*)")
_CLASS = re.compile(r"\b(?:class|struct|union)\s+(?:[A-Z0-9_]+\s+(?=\w)(?!final))?(\w*)[^()=]*$")
# These have brackets, and say nothing about what is defined.
_NOISE = re.compile(r"(?<!operator)<[^<>;]*>|\b(?:__attribute__|alignas|decltype)\s*\((?:[^()]|\([^()]*\))*\)")
_AFTER_A_MACRO = re.compile(r"[ \t]*\n\s*[\w}]|\s*\Z")
_SOURCE_FILE = re.compile(r".*\.(cpp|cc|c|cu)")
_HEADER = re.compile(r".*\.(h|hpp|cuh)")


def definitions(path: str, code: str) -> list[Definition]:
    return _Scanner(code, is_header=not _SOURCE_FILE.fullmatch(path)).definitions()


def without_comments(path: str, code: str) -> str:
    """Their lines stay. A file in another language is left as it is."""
    if not (_SOURCE_FILE.fullmatch(path) or _HEADER.fullmatch(path)):
        return code
    return _COMMENT_OR_STRING.sub(lambda match: _blank(match) if match[0].startswith("/") else match[0], code)


def _blank(match: re.Match[str]) -> str:
    """Every character stays in its place."""
    return re.sub(r"[^\n]", " ", match[0])


def _without_noise(text: str) -> str:
    """The arguments of templates go from the inside out."""
    while _NOISE.search(text):
        text = _NOISE.sub(" ", text)
    return text


class _Scanner:
    def __init__(self, code: str, is_header: bool) -> None:
        self._is_header = is_header
        self._with_directives = _COMMENT_OR_STRING.sub(_blank, code)
        self._text = _DIRECTIVE.sub(_blank, self._with_directives)
        self._text_lines = self._text.split("\n")
        self._namespaces = {name for own in _OPENED_NAMESPACE.findall(self._text) for name in own.split("::")}
        # The class that each open brace belongs to, or None for a namespace.
        self._scopes: list[str | None] = [None]
        self._line_starts = [0, *(match.end() for match in re.finditer("\n", code))]

    def definitions(self) -> list[Definition]:
        found = list(self._statements())
        on_load = self._run_on_load(found)
        found = [replace(own, runs_on_load=True) if own in on_load else own for own in found]
        in_functions = {line for own in found for line in own.body}
        # An `#if` in a function belongs to that function.
        directives = [own for own in self._directives() if own.names or own.lines.start not in in_functions]
        return found + directives

    def _run_on_load(self, found: list[Definition]) -> set[Definition]:
        """The functions that a static initialiser may call, also by way of others."""
        functions = [own for own in found if own.kind == "function"]
        pending = [own for own in functions if own.label.startswith("TORCH_LIBRARY")]
        reached = set(pending)
        pending += [own for own in found if own.kind == "value"]
        while pending:
            callees = self._callees_of(pending.pop())
            called = {own for own in functions if own.label in callees} - reached
            reached |= called
            pending += called
        return reached

    def _callees_of(self, definition: Definition) -> set[str]:
        text = _without_noise("\n".join(self._text_lines[line - 1] for line in definition.lines))
        if definition.kind == "function":
            return set(_CALLEE.findall(text)[1:])
        head, *rest = re.split(r"([=({;])", text, maxsplit=1)
        # The last word is what it declares. Its type may have a constructor.
        types = [] if _CLASS.search(head) else _WORD.findall(head)[:-1]
        return {*types, *_CALLEE.findall("".join(rest))}

    def _directives(self) -> Iterator[Definition]:
        matches = list(_DIRECTIVE.finditer(self._with_directives))
        last_include = max((match.start() for match in matches if match[1] == "include"), default=0)
        for match in matches:
            lines, uses = self._lines(*match.span()), self._uses(*match.span())
            if match[1] in ("define", "undef"):
                # A header that is included later can use the macro.
                is_private = not self._is_header and match.start() >= last_include
                names = frozenset([f"#{match[2]}"])
                yield Definition("value", lines, match[2], names, uses, is_private=is_private)
            else:
                yield Definition("value", lines, f"#{match[1]}", uses=uses)

    def _statements(self) -> Iterator[Definition]:
        """Goes into namespaces and classes, and over all other brackets."""
        start = position = 0
        while bracket := _BRACKET.search(self._text, position):
            position = bracket.end()
            head = _without_noise(self._text[start : bracket.start()])
            if bracket[0] == "(":
                position = self._end_of_brackets(bracket.start())
                # The call of a macro needs no semicolon.
                if not (re.fullmatch(r"\s*[A-Z][A-Z0-9_]+", head) and _AFTER_A_MACRO.match(self._text, position)):
                    continue
                yield self._value(start, position)
            elif bracket[0] == ";":
                if head.strip():
                    yield self._value(start, position)
            elif bracket[0] != "{":
                self._scopes = self._scopes[:-1] or [None]
            elif _NAMESPACE.fullmatch(head):
                self._scopes.append(None)
            elif (name := _CLASS.search(head)) and not re.search(r"\benum\b", head):
                yield self._definition("value", start, position, [name[1]])
                self._scopes.append(name[1])
            else:
                position = self._end_of_brackets(bracket.start())
                if not _is_a_signature(head) or re.match(r"\s*[,{]", self._text[position : position + 200]):
                    continue  # an initial value, of a variable or in a constructor
                body = self._lines(bracket.start(), position)[1:]  # the line of the brace counts as the signature's
                yield self._definition("function", start, position, _called(head), body)
            start = position

    def _end_of_brackets(self, start: int) -> int:
        """The two sides of an `#if` can each open one, so a brace alone at the margin closes all."""
        depth = 0
        for bracket in _BRACKET.finditer(self._text, start):
            depth += {"{": 1, "(": 1, ";": 0}.get(bracket[0], -1)
            if not depth or self._text[bracket.start() - 1 : bracket.end() + 2] == "\n}\n\n":
                return bracket.end()
        return len(self._text)

    def _value(self, start: int, end: int) -> Definition:
        text = _without_noise(self._text[start:end])
        head = re.split(r"[={(\[;]", text, maxsplit=1)[0]
        names = _WORD.findall(head)[-1:]
        if re.search(r"\benum\b", head):
            names += re.findall(r"[{,]\s*(\w+)", text)
        elif "(" not in text:
            names += re.findall(r",\s*(\w+)\s*=", text)
        is_local = re.search(r"\b(static|constexpr|const|using|typedef|enum)\b", head) and "extern" not in head
        qualified = re.search(r"(\w+)::(\w+)\s*$", head)
        if qualified:
            names.append(f"{qualified[1]}.{qualified[2]}")
        is_a_member = self._scopes[-1] is not None or bool(qualified)
        is_private = bool(is_local) and not (is_a_member or self._is_header)
        if re.fullmatch(r"\s*[A-Z][A-Z0-9_]+\s*", head) and text[len(head) :].startswith("("):
            # Other calls of this macro do not depend on this one.
            return Definition("value", self._lines(start, end), head.strip(), uses=self._uses(start, end))
        return self._definition("value", start, end, names, is_private=is_private)

    def _definition(
        self, kind: Kind, start: int, end: int, names: list[str], body: range = range(0), is_private: bool = False
    ) -> Definition:
        label = names[0] if names else ""
        lines, uses = self._lines(start, end), self._uses(start, end)
        if self._scopes[-1] is not None:
            names = [f"{self._scopes[-1]}.{name}" for name in names]
        declared = _VARIABLE.findall(self._text[start:end]) if kind == "function" else ()
        variables = frozenset(declared) - {label}
        return Definition(kind, lines, label, frozenset(names), uses, body, variables=variables, is_private=is_private)

    def _uses(self, start: int, end: int) -> dict[str, set[int]]:
        start = self._first_character(start, end)
        found = defaultdict[str, set[int]](set)
        text = self._with_directives[start:end]
        method = re.search(r"(\w+)::~?\w+\s*$", _without_noise(text.partition("(")[0]))
        classes = [own for own in (*self._scopes, method and method[1]) if own is not None]
        types = _declared_types(text)
        for word in _WORD.finditer(text):
            # A macro applies wherever its word stands.
            for name in (f"#{word[0]}", *self._meanings(word, classes, types)):
                found[name].add(self._line(start + word.start()))
        return found

    def _meanings(self, word: re.Match[str], classes: list[str], types: dict[str, str]) -> list[str]:
        """The names that it refers to in code of these classes. None for a member of an unknown object."""
        name = word[0]
        members = [f"{own}.{name}" for own in classes]
        access = _access_before(word)
        if not access:
            return [name, *members]
        owner = access["owner"]
        if access["sign"].startswith("::"):
            last = re.split(r"[.>-]", owner)[-1]
            return [name] if not owner or last in self._namespaces else [f"{last}.{name}"]
        if owner == "this":
            return members
        return [f"{types[owner]}.{name}"] if owner in types else []

    def _lines(self, start: int, end: int) -> range:
        return range(self._line(self._first_character(start, end)), self._line(end - 1) + 1)

    def _first_character(self, start: int, end: int) -> int:
        """Past the blank lines, comments and directives that come before a statement."""
        text = self._text[start:end]
        return end - len(text.lstrip()) if text.strip() else start

    def _line(self, position: int) -> int:
        return bisect.bisect_right(self._line_starts, position)


def _access_before(word: re.Match[str]) -> re.Match[str] | None:
    before = word.string[max(0, word.start() - _LONGEST_ACCESS) : word.start()]
    # Most words have none, and the search is slow.
    return _ACCESS.search(before) if before.rstrip().endswith((".", "->", "::")) else None


def _declared_types(text: str) -> dict[str, str]:
    """Of the variables that have only one."""
    types = defaultdict[str, set[str]](set)
    for kind, variable in _DECLARATION.findall(text):
        if kind != "return":
            types[variable].add(kind)
    return {variable: own.pop() for variable, own in types.items() if len(own) == 1}


def _is_a_signature(head: str) -> bool:
    before, bracket, _ = head.partition("(")
    return bool(bracket) and ("=" not in before or "operator" in before)


def _called(signature: str) -> list[str]:
    """The name of a function, also from `TORCH_IMPL_FUNC(name)(...)`."""
    match = re.search(r"[A-Z_]+\((\w+)\)\s*\(|(\w+)\s*\(", signature)
    return [match[1] or match[2]] if match else []
