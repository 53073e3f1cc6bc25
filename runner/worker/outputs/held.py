"""The leaves that the host can read in pieces, by their digests."""

from __future__ import annotations

import base64
import math
from typing import Any, Iterable

from ..requests import ReadPiece, stride_for
from .leaves import Leaf


class Held:
    def __init__(self) -> None:
        # Each variant's own tensors, which its next call may change.
        self._live: dict[str, dict[str, Leaf]] = {}
        self._copies: dict[tuple[str, int], Leaf] = {}

    def clear(self) -> None:
        self._live.clear()
        self._copies.clear()

    def keep_only_copies(self) -> None:
        self._live.clear()

    def replace(self, variant: str, leaves: Iterable[tuple[str, Leaf]]) -> None:
        self._live[variant] = dict(leaves)

    def add(self, variant: str, digest: str, leaf: Leaf, copy_stride: int) -> None:
        self._live.setdefault(variant, {})[digest] = leaf
        if copy_stride and leaf.piece_count:
            self._copy(variant, digest, stride_for(math.prod(leaf.shape), copy_stride))

    def read(self, request: ReadPiece) -> dict[str, Any]:
        is_live = request.stride == 1 and (request.digest, 1) not in self._copies
        if is_live:
            leaf = self._live[request.variant][request.digest]
        else:
            leaf = self._copy(request.variant, request.digest, request.stride)
        if request.piece >= leaf.piece_count:
            return {"dtype": "uint8", "data": ""}
        elements = leaf.piece(request.piece)
        return {"dtype": elements.dtype.name, "data": base64.b64encode(elements.tobytes()).decode()}

    def _copy(self, variant: str, digest: str, stride: int) -> Leaf:
        if (digest, stride) not in self._copies:
            whole = self._copies.get((digest, 1)) or self._live[variant][digest]
            self._copies[digest, stride] = whole.copy(stride)
        return self._copies[digest, stride]
