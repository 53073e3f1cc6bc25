"""The files of PyTorch's `benchmarks/operator_benchmark/pt/`, with the framework from the folder above them."""

import re
from pathlib import Path

from runner.cases.expand import Grid, Surroundings
from runner.cases.filters import assignments
from runner.cases.program.bundle import Bundle
from runner.cases.program.unlisted import unlisted
from runner.errors import InputError
from runner.model.program import Program

_FRAMEWORK = "operator_benchmark.py"
_REGISTERS = re.compile(rb"(?ms)^import operator_benchmark\b.*\bgenerate_pt_")


def files_in(path: Path) -> list[Path]:
    folder = path / "pt" if (path / _FRAMEWORK).is_file() else path
    candidates = sorted(folder.glob("*.py")) if folder.is_dir() else [path]
    return [file for file in candidates if file.is_file() and _REGISTERS.search(file.read_bytes())]


def load(typed: str, files: list[Path], surroundings: Surroundings) -> Grid:
    if surroundings.arguments:
        remedy = "For several files, give their folder and --only file=NAME,NAME. For tags, use --only tag=long."
        raise InputError("The files of operator_benchmark take no arguments here.", remedy)
    root = next((folder for folder in files[0].resolve().parents if (folder / _FRAMEWORK).is_file()), None)
    if root is None:
        remedy = "Put it into benchmarks/operator_benchmark/pt/ of a PyTorch checkout."
        raise InputError(f"{typed} needs {_FRAMEWORK}, which is in no folder above it.", remedy)
    bundle, only = Bundle(root, surroundings.provided_modules), assignments(surroundings.options.only, "--only")
    chosen = [file for file in files if file.stem in only.get("file", ())]
    # With a name that fits no file, the listing is to say which there are.
    files = chosen if len(chosen) == len(only.get("file", ())) and chosen else files
    entries = [bundle.add_module(file, file.resolve().relative_to(root).as_posix()).name for file in files]
    tags = tuple(only.get("tag", ["short"]))
    program = Program(kind="operators", entries=tuple(entries), tags=tags, device=surroundings.options.device)
    return unlisted("--script", typed, bundle, program)
