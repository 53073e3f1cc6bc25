"""Every fatal error, with its exit code."""

import difflib
from collections.abc import Iterable
from enum import IntEnum


class ExitCode(IntEnum):
    DONE = 0
    REGRESSION = 1
    BAD_INPUT = 2
    INFRASTRUCTURE = 3
    OUTPUTS_DIFFER = 4
    CASE_FAILED = 5
    NOT_MEASURED = 6
    INTERRUPTED = 130


class RunnerError(Exception):
    """A failure that the user can act on: what went wrong, and what to do about it."""

    exit_code = ExitCode.INFRASTRUCTURE

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause, remedy)
        self.cause, self.remedy = cause, remedy

    def __str__(self) -> str:
        return f"{self.cause}\n{self.remedy}".strip()


class InputError(RunnerError):
    exit_code = ExitCode.BAD_INPUT


class BuildError(RunnerError):
    """A build could not be made, or is not what it should be."""


class EngineError(RunnerError):
    """The container engine or the cluster failed."""


class ServiceError(RunnerError):
    """An index, a repository or GitHub failed."""


def listing(items: Iterable[object], most: int = 12) -> str:
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def suggest(wrong: str, choices: Iterable[str]) -> str:
    """The remedy for a name that does not exist."""
    nearest = difflib.get_close_matches(wrong, known := list(choices), n=1)
    return (f"Did you mean '{nearest[0]}'? " if nearest else "") + f"Known: {listing(known) or 'none'}."
