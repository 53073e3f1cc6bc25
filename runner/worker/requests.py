"""What the host can ask. `Session` has a method for each, and `environments/replies.py` has the answers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


class Request:
    pass


@dataclass
class Start(Request):
    bytecode_dir: str
    import_cpus: list[int]
    cpus: list[int]
    device: str
    threads: int
    cold_l2: bool
    preload: list[str]


@dataclass
class Describe(Request):
    hashed_files: list[str]
    can_change: bool


@dataclass
class Prepare(Request):
    variant: str
    variables: dict[str, Any]
    setups: list[str]
    stmt: str
    # Frees what the worker holds of the case before.
    new_case: bool
    padding: list[int]
    warm_up_calls: int


@dataclass
class FirstCall(Request):
    variant: str
    output: str = ""
    check: str = ""
    compiled: bool = False


@dataclass
class Calibrate(Request):
    variant: str


@dataclass
class TimeBlock(Request):
    variant: str
    calls: int
    lead_in: int
    generators: list[str]
    seed: int


@dataclass
class OutputPiece(Request):
    variant: str
    leaf: int
    piece: int


@dataclass
class RunProfiler(Request):
    variant: str
    profiler: str
    calls: int
    generators: list[str]
    path: str


@dataclass
class ListFiles(Request):
    folder: str


@dataclass
class TakeFilePiece(Request):
    path: str
    offset: int
