"""The key `label`."""

import re
import string
from collections.abc import Callable, Collection
from typing import Any

from runner.cases.labels import Pieces
from runner.cases.long_values import once_per_value
from runner.cases.matrix_file.document import Scalar
from runner.errors import suggest
from runner.text import one_line

# No attributes and no long widths: `str.format` would follow the first and allocate the second.
_FIELD = re.compile(r"(\w+)(\[\w+\])*")
_FORMAT_SPEC = re.compile(r"(?!.*[0-9]{3})[^{}]*")


def read_label(source: Scalar, names: Collection[str]) -> Callable[[dict[str, Any]], Pieces]:
    try:
        parts = list(string.Formatter().parse(source.text.strip()))
    except ValueError as error:
        raise source.error(f"`label` is not a valid template: {error}.", "Double a literal brace.") from None
    # For each field as it is written: the name that it uses, and what gives its text from that name's value.
    fields: dict[str, tuple[str, Callable[[Any], str]]] = {}
    layout = []
    for literal, field, spec, conversion in parts:
        written = "" if field is None else f"{{{field}{f'!{conversion}' if conversion else ''}:{spec}}}"
        layout.append((literal, written))
        if field is None:
            continue
        if not (match := _FIELD.fullmatch(field)) or not _FORMAT_SPEC.fullmatch(spec or ""):
            raise source.error(f"`label` cannot hold {{{field}}}.", "Use {name}, {name[0]} or {name:.2f}.")
        if match[1] not in names:
            raise source.error(f"`label` uses the unknown name '{match[1]}'.", suggest(match[1], names))
        fields[written] = match[1], _formatter(written, match[1])

    def render(variables: dict[str, Any]) -> Pieces:
        try:
            texts = {written: text_of(variables[name]) for written, (name, text_of) in fields.items()}
        except (TypeError, ValueError, LookupError) as error:
            raise source.error(f"`label` fails for {one_line(str(variables))}: {error}.") from None
        return [piece for literal, written in layout for piece in (literal, texts.get(written, ""))]

    return render


def _formatter(field: str, name: str) -> Callable[[Any], str]:
    return once_per_value(lambda value: field.format_map({name: value}))
