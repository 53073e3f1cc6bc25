"""The messages' framing. A worker writes a 4-byte length, and then that many bytes of JSON.

Between the host and the supervisor, a message also says which worker it is for or from.
"""

from __future__ import annotations

import json
import struct
from typing import Any

HEADER = struct.Struct(">I")
# The length, the worker's number, and that of a new fork which is to answer in its place, or 0.
# Without a body, the message orders the worker's end or reports it.
ROUTE = struct.Struct(">III")
PARENT = 0
MAX_MESSAGE_BYTES = 4 * 1024 * 1024


def encoded(message: dict[str, Any]) -> bytes:
    return json.dumps(message, separators=(",", ":")).encode()


def routed(body: bytes, worker: int, fork: int = 0) -> bytes:
    return ROUTE.pack(len(body), worker, fork) + body
