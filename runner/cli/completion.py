"""What the shell offers for a half-typed value."""

import glob
import os
from collections.abc import Callable

import click
from click.shell_completion import CompletionItem

from runner.settings import asset_dir

_Completer = Callable[[click.Context, click.Parameter, str], list[str] | list[CompletionItem]]
_SPEC_WORDS = ("nightly", "stable", "merge-base", "worktree")


def _matrices(context: click.Context, parameter: click.Parameter, typed: str) -> list[str] | list[CompletionItem]:
    """bash takes either words or its own file names, so the files are words too as long as a shipped name fits."""
    if shipped := sorted(path.stem for path in asset_dir("matrices").glob("*.yaml") if path.stem.startswith(typed)):
        paths = sorted(glob.glob(glob.escape(typed) + "*"))
        return [*shipped, *(path for path in paths if path.endswith((".yaml", ".yml", ".py")) or os.path.isdir(path))]
    return _files(context, parameter, typed)


def _files(context: click.Context, parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    return [CompletionItem(typed, type="file")]


def _specs(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    return [word for word in _SPEC_WORDS if word.startswith(typed)]


# By the name that `--help` has for the value.
FOR: dict[str, _Completer] = {"M": _matrices, "FILE": _files, "PATH": _files, "SPEC": _specs}
