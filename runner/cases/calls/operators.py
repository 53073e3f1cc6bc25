"""`--op`: an operator by its name. Its cases come from OpInfo's samples, once the base exists."""

from collections.abc import Sequence

from runner.cases.calls.matrix import STATEMENT
from runner.cases.expand import Grid
from runner.errors import InputError
from runner.model.matrix import OF_THE_CHANGE, Matrix, Variant


def load(op: Sequence[str]) -> list[Grid]:
    names = tuple(dict.fromkeys(name.strip() for text in op for name in text.split(",") if name.strip()))
    if not names or (OF_THE_CHANGE in names and len(names) > 1):
        raise InputError("--op names no operator.", "Write it as in --op softmax.")
    arguments = tuple(word for name in names if name != OF_THE_CHANGE for word in ("--op", name))
    variant = Variant(stmt=STATEMENT, requires=("expecttest", "packaging"))  # OpInfo imports them
    return [Grid(Matrix(name="Operators", file="operators", arguments=arguments, variants=(variant,), operators=names))]
