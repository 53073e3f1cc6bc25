"""The base of every record that is stored or received."""

import hashlib
import json
from typing import Any

from pydantic import BaseModel, ConfigDict


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


def content_key(*parts: Any) -> str:
    """A short name that depends on nothing but the parts."""
    plain = [part.model_dump(exclude_defaults=True) if isinstance(part, BaseModel) else part for part in parts]
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()[:20]
