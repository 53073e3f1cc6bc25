"""The base of every record that is stored or received."""

import hashlib
import json
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict

_Record = TypeVar("_Record", bound="Frozen")


class Frozen(BaseModel):
    # A field has an alias where a released format spells it otherwise than the code does.
    model_config = ConfigDict(frozen=True, defer_build=True, validate_by_name=True, serialize_by_alias=True)

    def replace(self: _Record, **changes: Any) -> _Record:
        """Unlike `model_copy`, this checks the changes, and drops what was derived from the old values."""
        return self.model_validate({**self.fields(), **changes}, extra="forbid")

    def fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in type(self).model_fields}


def content_key(*parts: Any) -> str:
    """A short name that depends on nothing but the parts."""
    plain = [part.model_dump(exclude_defaults=True) if isinstance(part, BaseModel) else part for part in parts]
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()[:20]
