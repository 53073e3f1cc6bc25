"""The messages' framing: a 4-byte length, then that many bytes of JSON."""

from __future__ import annotations

import json
import struct
from typing import Any

HEADER = struct.Struct(">I")
MAX_MESSAGE_BYTES = 4 * 1024 * 1024


def frame(message: dict[str, Any]) -> bytes:
    body = json.dumps(message, separators=(",", ":")).encode()
    return HEADER.pack(len(body)) + body


def announced_size(buffer: bytes | bytearray) -> int | None:
    """The size of the frame that starts the buffer, header included, once the header is there."""
    return HEADER.size + HEADER.unpack_from(buffer)[0] if len(buffer) >= HEADER.size else None
