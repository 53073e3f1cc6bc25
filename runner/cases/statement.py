"""`--setup` and `--stmt`: a matrix of one case. As in `Timer`, torch is already imported."""

import yaml

from runner.cases.expand import Grid
from runner.cases.matrix_file.grid import read_grid
from runner.errors import InputError
from runner.text import one_line


def load(stmt: str = "", setup: str = "") -> list[Grid]:
    if not stmt:
        raise InputError("There is nothing to measure.", "--setup goes with --stmt.")
    keys = {"name": "Statement", "label": one_line(stmt, 80).replace("{", "{{").replace("}", "}}")}
    text = yaml.safe_dump({**keys, "setup": setup, "stmt": stmt}, default_style='"', sort_keys=False)
    try:
        return [read_grid(text, "statement.yaml", [*(("--setup", setup) if setup else ()), "--stmt", stmt])]
    except InputError as error:
        cause = error.cause.split(": ", 1)[1].replace("`setup`", "--setup").replace("`stmt`", "--stmt")
        raise InputError(cause[0].upper() + cause[1:]) from None
