"""What runs one kind of program. Each kind has a module of its name, with a `Player`."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any, ContextManager

if TYPE_CHECKING:
    from .stage import Stage


class BasePlayer:
    def __init__(self, stage: Stage) -> None:
        self.stage, self.program = stage, stage.program
        # What the user should know of its last run.
        self.notes: list[str] = []

    def play(self) -> None:
        """Runs the program from its start, and takes each of its timings to the stage."""
        raise NotImplementedError

    def can_go_on_to(self, key: str) -> bool:
        """From the timing that it stands at, without starting again."""
        raise NotImplementedError

    def paused(self) -> ContextManager[None]:
        """While the worker does its errands."""
        return contextlib.nullcontext()

    def findings(self, has_failed: bool) -> dict[str, Any]:
        """Further fields of `Ending`."""
        return {}

    def close(self) -> None:
        """Lets go of what the program has left."""
