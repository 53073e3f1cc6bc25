"""What a request needs the user's program to do. Its handler yields one of these, and is resumed once that is done."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Dict, Generator


class Errand:
    pass


@dataclass
class Reach(Errand):
    """Run on to this timing, and give its statement."""

    key: str
    # The tensors that it must have.
    form: dict[str, str]
    seed: int
    # If not, the program is of no use for a later timing.
    is_plain: bool
    # Of its loop, where one call is to make them all.
    passes: int = 1
    # Whether it will do that the program stands at this timing already.
    may_stay: bool = False


class Rehearse(Errand):
    """Run to the end in a hurry, only to see where clocks are read."""


class Survey(Errand):
    """Run on through the next new timing, and describe it."""


Handler = Generator[Errand, Any, Dict[str, Any]]
