"""The files that the host takes out of a build, such as profiles."""

from __future__ import annotations

import base64
import os
from typing import Any

from . import requests

_FILE_PIECE_BYTES = 1 << 20


class Files:
    def list_files(self, request: requests.ListFiles) -> dict[str, Any]:
        paths = [os.path.join(parent, name) for parent, _, names in os.walk(request.folder) for name in names]
        for path in paths if request.removes else ():
            os.remove(path)
        return {"names": [os.path.relpath(path, request.folder) for path in paths[:1000]]}

    def take_file_piece(self, request: requests.TakeFilePiece) -> dict[str, Any]:
        """The file is removed once its end has been read."""
        with open(request.path, "rb") as stream:
            stream.seek(request.offset)
            data = stream.read(_FILE_PIECE_BYTES)
        if not data:
            os.remove(request.path)
        return {"dtype": "uint8", "data": base64.b64encode(data).decode()}
