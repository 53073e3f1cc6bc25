"""The definitions of a C++ file, by its brackets. Macros are not expanded."""

import bisect
import re
from collections import defaultdict
from collections.abc import Iterator

from runner.analysis.outline.definition import Definition, Kind

_COMMENT_OR_STRING = re.compile(
    r"""//.*|/\*(?s:.*?)\*/|R"(\w*)\((?s:.*?)\)\1"|"(?:\\(?s:.)|[^"\\\n])*"|(?<!\w)'(?:\\.|[^'\\\n])+'"""
)
_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(\w*)[ \t]*(\w*)(?:\\\n|.)*", re.MULTILINE)
_WORD = re.compile(r"\b[A-Za-z_]\w*")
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
        self._line_starts = [0, *(match.end() for match in re.finditer("\n", code))]

    def definitions(self) -> list[Definition]:
        found = list(self._statements())
        in_functions = {line for own in found for line in own.body}
        # An `#if` in a function belongs to that function.
        directives = [own for own in self._directives() if own.names or own.lines.start not in in_functions]
        return found + directives

    def _directives(self) -> Iterator[Definition]:
        matches = list(_DIRECTIVE.finditer(self._with_directives))
        last_include = max((match.start() for match in matches if match[1] == "include"), default=0)
        for match in matches:
            lines, uses = self._lines(*match.span()), self._uses(*match.span())
            if match[1] in ("define", "undef"):
                # A header that is included later can use the macro.
                is_private = not self._is_header and match.start() >= last_include
                yield Definition("value", lines, match[2], frozenset([match[2]]), uses, is_private=is_private)
            else:
                yield Definition("value", lines, f"#{match[1]}", uses=uses)

    def _statements(self) -> Iterator[Definition]:
        """Goes into namespaces and classes, and over all other brackets."""
        start = position = 0
        is_in_a_class = [False]
        while bracket := _BRACKET.search(self._text, position):
            position = bracket.end()
            head = _without_noise(self._text[start : bracket.start()])
            if bracket[0] == "(":
                position = self._end_of_brackets(bracket.start())
                # The call of a macro needs no semicolon.
                if not (re.fullmatch(r"\s*[A-Z][A-Z0-9_]+", head) and _AFTER_A_MACRO.match(self._text, position)):
                    continue
                yield self._value(start, position, is_in_a_class[-1])
            elif bracket[0] == ";":
                if head.strip():
                    yield self._value(start, position, is_in_a_class[-1])
            elif bracket[0] != "{":
                is_in_a_class = is_in_a_class[:-1] or [False]
            elif _NAMESPACE.fullmatch(head):
                is_in_a_class.append(False)
            elif (name := _CLASS.search(head)) and not re.search(r"\benum\b", head):
                is_in_a_class.append(True)
                yield self._definition("value", start, position, [name[1]])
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

    def _value(self, start: int, end: int, is_a_member: bool) -> Definition:
        text = _without_noise(self._text[start:end])
        head = re.split(r"[={(\[;]", text, maxsplit=1)[0]
        names = _WORD.findall(head)[-1:]
        if re.search(r"\benum\b", head):
            names += re.findall(r"[{,]\s*(\w+)", text)
        elif "(" not in text:
            names += re.findall(r",\s*(\w+)\s*=", text)
        is_local = re.search(r"\b(static|constexpr|const|using|typedef|enum)\b", head) and "extern" not in head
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
        return Definition(kind, lines, label, frozenset(names), uses, body, is_private=is_private)

    def _uses(self, start: int, end: int) -> dict[str, set[int]]:
        start = self._first_character(start, end)
        found = defaultdict[str, set[int]](set)
        for word in _WORD.finditer(self._with_directives, start, end):
            found[word[0]].add(self._line(word.start()))
        return found

    def _lines(self, start: int, end: int) -> range:
        return range(self._line(self._first_character(start, end)), self._line(end - 1) + 1)

    def _first_character(self, start: int, end: int) -> int:
        """Past the blank lines, comments and directives that come before a statement."""
        text = self._text[start:end]
        return end - len(text.lstrip()) if text.strip() else start

    def _line(self, position: int) -> int:
        return bisect.bisect_right(self._line_starts, position)


def _is_a_signature(head: str) -> bool:
    before, bracket, _ = head.partition("(")
    return bool(bracket) and ("=" not in before or "operator" in before)


def _called(signature: str) -> list[str]:
    """The name of a function, also from `TORCH_IMPL_FUNC(name)(...)`."""
    match = re.search(r"[A-Z_]+\((\w+)\)\s*\(|(\w+)\s*\(", signature)
    return [match[1] or match[2]] if match else []
