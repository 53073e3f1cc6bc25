"""What the host reads in pieces: files, and the outputs, inputs and changed data that are kept under its keys."""

from __future__ import annotations

import base64
import contextlib
import itertools
import os
from typing import Any

import numpy

from . import outputs, requests
from .uninitialised import is_unwritten
from .variables import Variables

_FILE_PIECE_BYTES = 1 << 20


class Results:
    def __init__(self) -> None:
        self._leaves: dict[str, list[outputs.Leaf]] = {}
        self._after_call: dict[str, Variables] = {}

    def forget(self, request: requests.Forget) -> dict[str, Any]:
        self._leaves.clear()
        self._after_call.clear()
        return {}

    def keep_output(self, key: str, value: Any) -> dict[str, Any]:
        try:
            found = [] if value is None else outputs.leaves(value, "output")
            kept = self._leaves[key] = list(itertools.islice(found, outputs.MAX_LEAVES + 1))
            if len(kept) > outputs.MAX_LEAVES:
                return {"leaves": [], "unreadable": f"it has over {outputs.MAX_LEAVES:,} parts"}
            return {"leaves": [leaf.describe() for leaf in kept], "unreadable": ""}
        except Exception as error:
            return {"leaves": [], "unreadable": f"{type(error).__name__}: {error}"[:300]}

    def keep_changes(self, key: str, before: Variables, after: Variables) -> dict[str, Any]:
        """A name that the statement has made is a temporary, and no change."""
        self._after_call[key] = after
        names = [name for name, digest in before.digests.items() if after.digests.get(name) != digest]
        changed = [
            variable
            for path, variable in after.arrays.items()
            if variable.name in names
            and (path not in before.arrays or before.arrays[path].description != variable.description)
        ]
        results = [variable for variable in changed if variable.is_result]
        return {
            "changed_inputs": [name[:200] for name in names[:100]],
            "changed": [variable.leaf.path for variable in results],
            "trained": [v.leaf.path for v in results if v.is_parameter and v.leaf.kind == "tensor"],
            "unwatched": [name[:200] for name in dict.fromkeys(after.left_out) if name in after.reachable][:100],
        }

    def keep_inputs(self, key: str, variables: Variables) -> dict[str, Any]:
        kept = [variable for variable in variables.arrays.values() if variable.description["pieces"]]
        self._leaves[key] = [variable.leaf for variable in kept]
        reachable = [variable.leaf.path for variable in kept if variable.name in variables.reachable]
        has_unwritten = any(is_unwritten(variable.leaf) for variable in kept)
        descriptions = [variable.description for variable in kept]
        return {"leaves": descriptions, "reachable": reachable, "has_unwritten": has_unwritten}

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

    def describe_changes(self, request: requests.DescribeChanges) -> dict[str, Any]:
        variables = self._after_call[request.key]
        known = {**variables.aliases, **variables.arrays}
        kept = [known[path] for path in request.paths if path in known]
        self._leaves[request.keep_as] = [variable.leaf for variable in kept]
        paths = [path for path in request.paths if path in known]
        described = [{**variable.description, "path": path} for path, variable in zip(paths, kept)]
        return {"leaves": described, "is_whole": not variables.left_out}

    def read_piece(self, request: requests.ReadPiece) -> dict[str, Any]:
        elements = self._leaves[request.key][request.leaf].piece(request.piece)
        return {"dtype": elements.dtype.name, "data": base64.b64encode(elements.tobytes()).decode()}

    def write_piece(self, request: requests.WritePiece) -> dict[str, Any]:
        elements = numpy.frombuffer(base64.b64decode(request.data), request.dtype).copy()
        with contextlib.suppress(Exception):  # read-only; the host finds out whether that matters
            self._leaves[request.key][request.leaf].overwrite(request.piece, elements)
        return {}
