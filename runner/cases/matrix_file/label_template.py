"""The key `label`."""

import re
import string
from collections.abc import Callable, Collection
from typing import Any

from runner.cases.matrix_file.document import Scalar
from runner.errors import suggest

# No attributes and no long widths: `str.format` would follow the first and allocate the second.
_FIELD = re.compile(r"(\w+)(\[\w+\])*")
_FORMAT_SPEC = re.compile(r"(?!.*[0-9]{3})[^{}]*")


def read_label(source: Scalar, names: Collection[str]) -> Callable[[dict[str, Any]], str]:
    try:
        fields = [(field, spec) for _, field, spec, _ in string.Formatter().parse(source.text) if field is not None]
    except ValueError as error:
        raise source.error(f"`label` is not a valid template: {error}.", "Double a literal brace.") from None
    for field, spec in fields:
        if not (match := _FIELD.fullmatch(field)) or not _FORMAT_SPEC.fullmatch(spec or ""):
            raise source.error(f"`label` cannot hold {{{field}}}.", "Use {name}, {name[0]} or {name:.2f}.")
        if match[1] not in names:
            raise source.error(f"`label` uses the unknown name '{match[1]}'.", suggest(match[1], names))

    def render(variables: dict[str, Any]) -> str:
        try:
            return source.text.strip().format_map(variables)
        except (TypeError, ValueError, LookupError) as error:
            raise source.error(f"`label` fails for {variables}: {error}.") from None

    return render
