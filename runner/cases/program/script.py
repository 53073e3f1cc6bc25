"""`--script`: a Python script, or files of PyTorch's `operator_benchmark`."""

import ast
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from runner.cases.expand import Grid, Surroundings
from runner.cases.program import operators
from runner.cases.program.bundle import Bundle, read_content, read_source
from runner.cases.program.clocks import outline_of
from runner.cases.program.imports import imports_of
from runner.cases.program.unlisted import located, unlisted
from runner.errors import InputError
from runner.model.program import Program
from runner.worker.programs.reading.source import Source

_FOR_THE_RUNNER = re.compile(
    r"(OMP|MKL|OPENBLAS)_NUM_THREADS|(G?OMP|KMP)_\w*(AFFINITY|BIND|PLACES)|CUDA_VISIBLE_DEVICES"
)


def load(script: Sequence[str], surroundings: Surroundings) -> list[Grid]:
    return [_load_one(typed, surroundings) for typed in script]


def _load_one(typed: str, surroundings: Surroundings) -> Grid:
    path = located(typed, "--script")
    if files := operators.files_in(path):
        return operators.load(typed, files, surroundings)
    if path.is_dir():
        remedy = "Give one script, or --pytest for a pytest-benchmark suite."
        raise InputError(f"{typed} is a folder, and holds no file of operator_benchmark.", remedy)
    if path.suffix in (".yaml", ".yml"):
        raise InputError(f"{typed} is not a script.", "Give a matrix to --matrix.")
    root = _root_of(path)
    name = path.relative_to(root).as_posix()
    bundle = Bundle(root.resolve(), surroundings.provided_modules)
    main = bundle.add_module(path, name)
    for package in Path(name).parents[:-1]:
        if (start := root / package / "__init__.py").is_file():
            bundle.add_module(start, start.relative_to(root).as_posix())
    if any(_is_a_benchmark_test(node) for node in ast.walk(main.tree)):
        raise InputError(f"{typed} is a pytest-benchmark suite.", f"Use --pytest {typed}.")
    bundle.add_named_data()
    outline_of(read_source(path, name, bundle.files[name]), ())  # refuses what a worker could not read
    program = Program(
        kind="script",
        entries=(name,),
        modules=tuple(bundle.sources),
        arguments=tuple(_argument(word, bundle) for word in surroundings.arguments),
        device=surroundings.options.device,
    )
    return unlisted("--script", typed, bundle, program, env=dict(_early_variables(main)))


def _root_of(path: Path) -> Path:
    """Its folder. A script with relative imports is run as by `python -m`, from the folder above its package."""
    source = read_source(path, path.name, read_content(path))
    depth = max((own.level for own in imports_of(source, False) if own.is_needed), default=0)
    above = list(path.parents)[depth:] if depth else []
    return next((folder for folder in above if not (folder / "__init__.py").is_file()), path.parent)


def _argument(word: str, bundle: Bundle) -> str:
    flag, equals, value = word.partition("=") if word.startswith("-") else ("", "", word)
    return flag + equals + (bundle.add_path(value, [Path.cwd()]) or value)


def _is_a_benchmark_test(node: ast.AST) -> bool:
    is_a_test = isinstance(node, ast.FunctionDef) and node.name.startswith("test")
    return is_a_test and any(isinstance(part, ast.arg) and part.arg == "benchmark" for part in ast.walk(node))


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
