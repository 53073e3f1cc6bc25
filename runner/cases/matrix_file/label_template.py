"""The key `label`."""

import re
import string
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from runner.cases.matrix_file.document import Scalar
from runner.errors import suggest

# No attributes and no long widths: `str.format` would follow the first and allocate the second.
_FIELD = re.compile(r"(\w+)(\[\w+\])*")
_FORMAT_SPEC = re.compile(r"(?!.*[0-9]{3})[^{}]*")


@dataclass(frozen=True)
class LabelTemplate:
    source: Scalar

    @classmethod
    def parse(cls, source: Scalar, names: Collection[str]) -> "LabelTemplate":
        try:
            parts = list(string.Formatter().parse(source.text))
        except ValueError as error:
            raise source.error(f"`label` is not a valid template: {error}.", "Double a literal brace.") from None
        for _, field, spec, _ in parts:
            if field is None:
                continue
            match = _FIELD.fullmatch(field)
            if not match or not _FORMAT_SPEC.fullmatch(spec or ""):
                raise source.error(f"`label` cannot hold {{{field}}}.", "Use {name}, {name[0]} or {name:.2f}.")
            if match[1] not in names:
                raise source.error(f"`label` uses the unknown name '{match[1]}'.", suggest(match[1], names))
        return cls(source)

    def render(self, variables: Mapping[str, Any]) -> str:
        try:
            return self.source.text.strip().format_map(variables)
        except (TypeError, ValueError, LookupError) as error:
            raise self.source.error(f"`label` fails for {dict(variables)}: {error}.") from None
