"""`--script`: a Python script, or files of PyTorch's `operator_benchmark`."""

import ast
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from runner.cases.expand import Grid, Surroundings
from runner.cases.program import operators
from runner.cases.program.bundle import Bundle
from runner.cases.program.unlisted import located, unlisted
from runner.errors import InputError, listing
from runner.model.matrix import Matrix
from runner.model.program import Program
from runner.worker.programs.reading.clocks import Clocks
from runner.worker.programs.reading.outline import Outline
from runner.worker.programs.reading.source import Source

_FOR_THE_RUNNER = re.compile(
    r"(OMP|MKL|OPENBLAS)_NUM_THREADS|(G?OMP|KMP)_\w*(AFFINITY|BIND|PLACES)|CUDA_VISIBLE_DEVICES"
)


def load(script: Sequence[str], surroundings: Surroundings) -> list[Grid]:
    return [_load_one(typed, surroundings) for typed in script]


def timed_lines(matrix: Matrix) -> list[tuple[str, str]]:
    """Where its text shows a timing, and of what. Only running it shows how many rows each gives."""
    assert matrix.program
    found = []
    for outline in _outlines([Source(name, matrix.files[name]) for name in matrix.program.modules]):
        own = [(region.lines.start, region.code) for region in outline.regions]
        own += [(call.lineno, outline.source.text_of(call)) for call in outline.timer_calls()]
        found += [(f"{outline.source.name}:{line}", code) for line, code in sorted(own)]
    return found


def _load_one(typed: str, surroundings: Surroundings) -> Grid:
    path = located(typed, "--script")
    if files := operators.files_in(path):
        return operators.load(typed, files, surroundings)
    if path.is_dir():
        remedy = "Give one script, or --pytest for a pytest-benchmark suite."
        raise InputError(f"{typed} is a folder, and holds no file of operator_benchmark.", remedy)
    if path.suffix in (".ipynb", ".yaml", ".yml"):
        raise InputError(f"{typed} is not a script.", "Export a notebook as a script, and give a matrix to --matrix.")
    bundle = Bundle(path.parent.resolve(), surroundings.provided_modules)
    main = bundle.add_module(path, path.name)
    if any(_is_a_benchmark_test(node) for node in ast.walk(main.tree)):
        raise InputError(f"{typed} is a pytest-benchmark suite.", f"Use --pytest {typed}.")
    bundle.add_named_data()
    outlines = _outlines(list(bundle.sources.values()))
    program = Program(
        kind="script",
        entries=(path.name,),
        modules=tuple(bundle.sources),
        arguments=tuple(_argument(word, bundle) for word in surroundings.arguments),
        device=surroundings.options.device,
        notes=tuple(_notes(outlines, surroundings.options.device)),
        dropped=tuple(f"{outline.source.name}:{line}" for outline in outlines for line in sorted(outline.lost)),
    )
    return unlisted("--script", typed, bundle, program, env=dict(_early_variables(main)))


def _argument(word: str, bundle: Bundle) -> str:
    flag, equals, value = word.partition("=") if word.startswith("-") else ("", "", word)
    return flag + equals + (bundle.add_path(value, [Path.cwd()]) or value)


def _is_a_benchmark_test(node: ast.AST) -> bool:
    is_a_test = isinstance(node, ast.FunctionDef) and node.name.startswith("test")
    return is_a_test and any(isinstance(part, ast.arg) and part.arg == "benchmark" for part in ast.walk(node))


def _outlines(sources: list[Source]) -> list[Outline]:
    try:
        clocks = Clocks(sources)
        return [Outline(source, clocks) for source in sources]
    except RecursionError:
        raise InputError(f"{sources[0].name} has an expression that is nested too deeply.", "Split it up.") from None


def _notes(outlines: list[Outline], device: str) -> Iterator[str]:
    is_for_a_gpu = device == "cuda" or any("cuda" in line for outline in outlines for line in outline.source.lines)
    for outline in outlines:
        name = outline.source.name
        yield from (f"The clock at {name}:{line} gives no row: {why}." for line, why in sorted(outline.lost.items()))
        if is_for_a_gpu and (lines := outline.unsynchronized_lines()):
            yield (
                f"The script stops a clock without synchronising the GPU ({listing(f'{name}:{n}' for n in lines)}), "
                "so on a GPU its own times are too short. The runner does synchronise."
            )


def _early_variables(source: Source) -> Iterator[tuple[str, str]]:
    """Those that it sets before it imports torch. A worker has imported torch before the script starts."""
    for statement in source.tree.body:
        text = ast.unparse(statement)
        if re.match(r"(import ([\w. ]+, )*|from )torch", text):
            return
        setting = re.fullmatch(r"(?:os\.)?environ(?:\[('\w+')\] = ('[^']*')|\.setdefault\(('\w+'), ('[^']*')\))", text)
        name, value = map(ast.literal_eval, filter(None, setting.groups())) if setting else ("", "")
        if name and not _FOR_THE_RUNNER.fullmatch(name):
            yield name, value
