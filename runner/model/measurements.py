"""What a pickle holds: unpaired times, as `torch.utils.benchmark` has them."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Measurement:
    table: str
    row: str
    column: str
    threads: int
    seconds: Sequence[float]
    stmt: str = ""
    setup: str = ""
    # Names the build, or sets the row apart from another with the same label.
    env: str = ""


@dataclass(frozen=True)
class Results:
    torch_version: str
    torch_config: str
    threads: int
    pil_version: str | None
    measurements: list[Measurement]
