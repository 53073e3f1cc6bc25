"""The leaves that the host can read in pieces, by their digests."""

from __future__ import annotations

import base64
import math
import shutil
from pathlib import Path
from typing import Any

import numpy

from ..requests import ReadPiece, stride_for
from .leaves import Leaf


class Held:
    """Copies go into files, since each setup has a process of its own and later ones must read them."""

    def __init__(self, folder: str) -> None:
        self._folder = Path(folder)
        # By their digests and strides. Those of stride 1 may be the case's own tensors, which its next call may change.
        self._leaves: dict[tuple[str, int], Leaf] = {}

    def clear(self) -> None:
        self.keep_only_copies()
        shutil.rmtree(self._folder, ignore_errors=True)

    def keep_only_copies(self) -> None:
        self._leaves.clear()

    def add(self, digest: str, leaf: Leaf, copy_stride: int) -> None:
        self._leaves[digest, 1] = leaf
        if not (copy_stride and leaf.piece_count):
            return
        stride = stride_for(math.prod(leaf.shape), copy_stride)
        file = self._file(digest, stride)
        if not file.exists():
            self._folder.mkdir(parents=True, exist_ok=True)
            unfinished = self._file("unfinished", 0)
            numpy.save(unfinished, leaf.copy(stride).array)
            unfinished.rename(file)

    def read(self, request: ReadPiece) -> dict[str, Any]:
        leaf = self._leaf(request.digest, request.stride)
        if request.piece >= leaf.piece_count:
            return {"dtype": "uint8", "data": ""}
        elements = leaf.piece(request.piece)
        return {"dtype": elements.dtype.name, "data": base64.b64encode(elements.tobytes()).decode()}

    def _leaf(self, digest: str, stride: int) -> Leaf:
        file = self._file(digest, stride)
        if file.exists():
            return Leaf("", "array", numpy.load(file, mmap_mode="r"))
        if stride != 1 and (digest, stride) not in self._leaves:
            self._leaves[digest, stride] = self._leaf(digest, 1).copy(stride)
        return self._leaves[digest, stride]

    def _file(self, digest: str, stride: int) -> Path:
        return self._folder / f"{digest}-{stride}.npy"
