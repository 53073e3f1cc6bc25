"""A program as a matrix whose cases are not known yet."""

import os
from collections.abc import Iterable
from pathlib import Path

from runner.cases.expand import Grid
from runner.cases.program.bundle import Bundle
from runner.cases.program.own_names import own_names
from runner.cases.program.packages import requirements_of
from runner.errors import InputError
from runner.model.matrix import Matrix, Variant
from runner.model.program import Program


def located(typed: str, flag: str) -> Path:
    if not (path := Path(os.path.expanduser(typed))).exists():
        raise InputError(f"{flag}: {typed} does not exist.", "Give its path from the current folder.")
    return Path(os.path.abspath(path))


def unlisted(
    flag: str,
    typed: str,
    bundle: Bundle,
    program: Program,
    requires: Iterable[str] = (),
    env: dict[str, str] | None = None,
) -> Grid:
    name = Path(os.path.abspath(typed.partition("::")[0])).name
    # Without the GPU in sight, none of its work can go untimed.
    hidden = {"CUDA_VISIBLE_DEVICES": ""} if program.device == "cpu" else {}
    matrix = Matrix(
        name=name.removesuffix(".py").removesuffix(".ipynb"),
        arguments=(flag, Path(typed).name if os.path.isabs(typed) or typed.startswith(("~", "..")) else typed),
        typed=typed,
        file=name,
        files_base64=bundle.files_base64,
        env={"MPLBACKEND": "agg", **(env or {}), **hidden},
        variants=(Variant(stmt="pass", requires=tuple(dict.fromkeys((*requires, *requirements_of(bundle))))),),
        program=program.replace(
            notes=(*program.notes, *bundle.notes), moved=bundle.moved, own_names=own_names(program, bundle)
        ),
    )
    return Grid(matrix)
