"""What a worker may answer. It runs a stranger's code, so every reply is checked against these."""

from typing import Annotated, Any, Literal

from pydantic import Field, StringConstraints

from runner.frozen import Frozen
from runner.model.patch import PatchProof

Short = Annotated[str, StringConstraints(max_length=400)]
Long = Annotated[str, StringConstraints(max_length=32_000)]
Count = Annotated[int, Field(ge=0, lt=2**62)]
Nanoseconds = Annotated[int, Field(gt=0, lt=2**62)]


class Envelope(Frozen):
    id: int
    status: Literal["ok", "error"]
    result: dict[str, Any] = {}
    error: Long = ""
    healthy: bool = False


class Done(Frozen):
    pass


class Identity(Frozen):
    torch_version: Short
    git_version: Short
    location: Long
    debug: bool
    config: Long
    python: Short
    packages: Annotated[dict[Short, Short], Field(max_length=20)]
    file_hashes: dict[Short, Short]
    fingerprint: Short
    threads: Annotated[dict[Short, Count], Field(max_length=10)]
    cpus: Annotated[list[Count], Field(max_length=4096)]
    cpu_model: Short
    gpu: Annotated[dict[Short, Short], Field(max_length=20)]
    patch: PatchProof | None = None


class Leaf(Frozen):
    path: Short
    kind: Short
    shape: Annotated[list[Count], Field(max_length=64)]
    dtype: Short
    layout: Short
    text: Short
    pieces: Count
    digest: Short


class FirstCall(Frozen):
    nanoseconds: Count
    compiled: bool
    inputs: dict[Short, Short]
    changed_inputs: list[Short]
    leaves: list[Leaf]
    unreadable: Short
    check_failure: Long


class Calibration(Frozen):
    seconds: Annotated[float, Field(gt=1e-10, lt=1e9)]
    peak_bytes: Count | None
    generators: Annotated[list[Literal["torch", "numpy", "python", "cuda"]], Field(max_length=4)]


class Timing(Frozen):
    nanoseconds: Nanoseconds


class Piece(Frozen):
    dtype: Annotated[str, StringConstraints(pattern=r"^(bool|u?int(8|16|32|64)|float(16|32|64)|complex(64|128))$")]
    data: Annotated[str, StringConstraints(pattern=r"^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$")]


class FileNames(Frozen):
    names: Annotated[list[Long], Field(max_length=1000)]


class ProfileEntry(Frozen):
    name: Short
    calls: Count
    seconds: Annotated[float, Field(gt=-1e9, lt=1e9)]
    memory: int | None


class Profile(Frozen):
    entries: list[ProfileEntry]
