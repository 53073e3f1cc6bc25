import ast
import re
import sys
from importlib import metadata

from packaging.requirements import Requirement

from support.command import ROOT

# In the builds, or in an environment that a benchmark makes for itself.
ELSEWHERE = {"torch", "torchvision", "pyperf", "PIL", "pytest_benchmark"}
OURS = {"runner", "support", "benchmarks"}


def undeclared(folder, with_extras):
    listed = map(Requirement, metadata.requires("torch-ab-runner"))
    declared = [r.name for r in listed if not r.marker or any(e in str(r.marker) for e in with_extras)]
    provided = {file.parts[0].partition(".")[0] for name in declared for file in metadata.files(name)}
    names = set()
    for node in (node for path in (ROOT / folder).rglob("*.py") for node in ast.walk(ast.parse(path.read_text()))):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and not node.level:
            names.add(node.module)
    # The planted faults are a matrix's files, which import each other by their bare names.
    provided |= {path.stem for path in (ROOT / folder).glob("planted/*.py")}
    return {name.partition(".")[0] for name in names} - sys.stdlib_module_names - ELSEWHERE - OURS - provided


def test_every_import_is_a_declared_dependency():
    assert undeclared("runner", ["slurm"]) == {"pytest"} == undeclared("runner/worker/programs", [])  # in the builds
    assert undeclared("tests/fast", ["dev"]) == undeclared("benchmarks", ["dev"]) == set()
    assert {"pytest", "bs4"} <= undeclared("tests/fast", [])


def test_every_package_opens_with_a_sentence_on_its_job():
    for path in (ROOT / "runner").rglob("__init__.py"):
        assert re.match(r"(?!Internal)(\S+ ){4,}", ast.get_docstring(ast.parse(path.read_text()))), path
