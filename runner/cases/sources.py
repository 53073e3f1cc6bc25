"""The sources of cases. `--help` reads this, so a source's module is imported only when it is used."""

from typing import NamedTuple


class SourceOption(NamedTuple):
    # The flag without its dashes, and the keyword of the module's `load`.
    name: str
    metavar: str
    help: str
    repeats: bool = False


MATRIX = SourceOption("matrix", "M", "A YAML file or a shipped matrix such as interp. May repeat.", repeats=True)
# From each module, whose `load` returns a list of `Grid`, to its options.
SOURCES = {
    "runner.cases.matrix_file.load": [MATRIX],
    "runner.cases.program.script": [
        SourceOption("script", "FILE", "A benchmark script as it is, or files of PyTorch's operator_benchmark.", True)
    ],
    "runner.cases.program.suite": [SourceOption("pytest", "PATH", "A pytest-benchmark suite.", repeats=True)],
    "runner.cases.calls.operators": [SourceOption("op", "NAME", "An operator, such as softmax. May repeat.", True)],
    "runner.cases.statement": [
        SourceOption("stmt", "CODE", "A statement to time, in place of a matrix."),
        SourceOption("setup", "CODE", "What runs before --stmt."),
    ],
}
SOURCE_OPTIONS = [option for options in SOURCES.values() for option in options]
