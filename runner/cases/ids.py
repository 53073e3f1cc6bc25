"""The id of a case. Stored runs have these, so they must never change."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from runner.cases.long_values import once_per_value


class CaseIds:
    """An id is `content_key(matrix, values, threads)[:16]`, but a long value is not encoded anew for each case."""

    def __init__(self, matrix: str) -> None:
        self._encoded = once_per_value(lambda value: json.dumps(value, sort_keys=True).encode())
        self._start = hashlib.sha256(b"[" + self._encoded(matrix) + b", {")

    def of(self, values: Mapping[str, Any], threads: int) -> str:
        digest = self._start.copy()
        for position, name in enumerate(sorted(values)):
            digest.update(b", " * bool(position) + self._encoded(name) + b": ")
            digest.update(self._encoded(values[name]))
        digest.update(b"}, %d]" % threads)
        return digest.hexdigest()[:16]
