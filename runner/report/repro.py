"""A stand-alone script for one row, fit for a bug report."""

import ast
import re
import textwrap

from runner.analysis.comparison import Row
from runner.model.experiment import STEADY_ALLOCATOR, Experiment
from runner.model.harmless import HIDDEN, shown_env
from runner.model.matrix import Case, Variant
from runner.model.values import python_literal
from runner.redaction import without_secrets
from runner.report import findings
from runner.report.escape import anonymous
from runner.report.memory import MORE_MEMORY, memory_text
from runner.report.program_repro import ProgramRepro
from runner.report.repro_parts import MEASURE
from runner.text import call_time, one_line

_TIMING = """
def _run(calls):
    {declaration}for _ in range(calls):
{body}
    {synchronize}

_calls = 1
while timeit.timeit(lambda: _run(_calls), number=1) < 0.05:
    _calls *= 2
# The average, so that a cost on every n-th call is in it.
_seconds = timeit.timeit(lambda: _run(_calls), "gc.enable()", number=10)
print(f"{{_seconds / (10 * _calls) * 1e6:.2f}} us per call")
"""
_WITH_WORK_BETWEEN = """
_seconds = 0
for _ in range({calls}):
    {synchronize}_started = timeit.default_timer()
{stmt}
    {synchronize}_seconds += timeit.default_timer() - _started
{between}
print(f"{{_seconds{mean} * 1e6:.2f}} us {what}")
"""
_CALLS_WITH_WORK_BETWEEN = 20
_SEEDED_GENERATORS = """_new_generator = _numpy.random.default_rng
_numpy.random.default_rng = lambda seed=None: _new_generator(_numpy.random.randint(2**31) if seed is None else seed)"""
_BARE = """
import timeit as _timeit
{setup}

_started = _timeit.default_timer()
{stmt}
print(f"{{(_timeit.default_timer() - _started) * 1e6:.2f}} us for the first call")
"""


def repro_script(experiment: Experiment, case: Case, variant: Variant, rows: list[Row]) -> str:
    device = experiment.options.device
    program = ProgramRepro(case) if case.timing else None
    files = program.files if program else case.matrix.files
    parts = [
        _header(experiment, case, variant, rows),
        _imports(case),
        'print("torch", torch.__version__, torch.version.git_version)\n'
        f"torch.set_num_threads({case.threads})\n{_seeding(case, 0)}",
        *_helper_files(files),
    ]
    if case.timing and case.timing.is_bare:
        parts[1:] = [*_helper_files(case.matrix.files), _BARE.format(setup=case.timing.setup, stmt=case.timing.stmt)]
    elif program:
        parts += program.code(_measuring_function(case, *program.timed(variant), device) if program.can_stop else "")
    else:
        variables = {**case.values, "device": device, "threads": case.threads}
        parts += ["\n".join(f"{name} = {python_literal(value)}" for name, value in variables.items()), case.prelude]
        parts += [case.matrix.setup, variant.setup, _first_call(case, variant, device)]
        parts.append("" if variant.once else _timing(variant.stmt, device))
    return "\n\n".join(part.strip("\n") for part in parts if part.strip()) + "\n"


def _measuring_function(case: Case, variant: Variant, between: str, device: str) -> str:
    passes = case.timing.passes_in_a_call if case.timing else 1
    if between and passes > 1:
        steps = [_with_work_between(variant.stmt, between, device, passes, is_whole=True)]
    elif between and not variant.once:
        timing = _with_work_between(variant.stmt, between, device, _CALLS_WITH_WORK_BETWEEN, is_whole=False)
        steps = [_first_call(case, variant, device), between, timing]
    else:
        if passes > 1:
            variant = variant.replace(stmt=f"for _ in range({passes}):\n{_indented(variant.stmt, 4)}")
        steps = [_first_call(case, variant, device), "" if variant.once else _timing(variant.stmt, device)]
    code = "\n".join(["", "import timeit, torch", *(step.strip("\n") for step in steps if step), ""])
    return MEASURE.format(code=_content(code.encode()), threads=case.threads)


def _with_work_between(stmt: str, between: str, device: str, calls: int, is_whole: bool) -> str:
    return _WITH_WORK_BETWEEN.format(
        calls=calls,
        stmt=_indented(stmt, 4),
        between=_indented(between, 4),
        synchronize="torch.cuda.synchronize()\n    " * (device == "cuda"),
        mean="" if is_whole else f" / {calls}",
        what="for the whole loop" if is_whole else "per call",
    )


def _indented(code: str, spaces: int) -> str:
    """Its texts of several lines stay as they are."""
    return textwrap.indent(ast.unparse(ast.parse(code)), " " * spaces)


def _header(experiment: Experiment, case: Case, variant: Variant, rows: list[Row]) -> str:
    # Python would take `coding: x` in one of the first two lines for the file's encoding, so no name stands there.
    lines = ["One row of a run of torch-ab-runner.", "", f"{case.matrix.name}: {case.label} [{variant.name}]"]
    for row in rows:
        times = f"{call_time(row.base_seconds)} on {row.base}, {call_time(row.head_seconds)} on {row.head}"
        lines.append(f"{row.shown_verdict}: {row.error or f'{times}, speed-up {findings.speedup_text(row)}'}")
        if row.outputs == "differ":
            lines.append(f"{', '.join(findings.flaws(row))}: {row.outputs_note}")
        if row.less_accurate:
            lines.append(f"{findings.LESS_ACCURATE}: {findings.accuracy_text(row)}")
        if row.uses_more_memory:
            lines.append(f"{MORE_MEMORY}: {memory_text(row)}")
    for build in experiment.builds:
        env = " ".join(f"{name}={value}" for name, value in shown_env(build.env).items())
        advice = f". Set each {HIDDEN} yourself." if HIDDEN in env else ""
        lines += [f"{build.name} ran with {env}{advice}"] if env else []
    if case.matrix.files or case.matrix.env:
        lines.append("It holds your files and variables in full, data included. Read it before you pass it on.")
    if experiment.options.allocator == "steady":
        lines.append(
            "The steady allocator is " + " ".join(f"{name}={value}" for name, value in STEADY_ALLOCATOR.items())
        )
    return "\n".join(f"# {one_line(anonymous(without_secrets(line)))}".rstrip() for line in lines)


def _imports(case: Case) -> str:
    if not case.matrix.env:
        return "import timeit\n\nimport torch"
    return f"import os\nimport timeit\n\nos.environ.update({case.matrix.env!r})\nimport torch"


def _helper_files(files: dict[str, bytes]) -> list[str]:
    if not files:
        return []
    entries = "".join(f"    {name!r}: {_content(content)},\n" for name, content in files.items())
    return [
        "import os, pathlib, sys, tempfile\n\nos.chdir(tempfile.mkdtemp())\nsys.path.insert(0, os.getcwd())\n"
        f"for _name, _content in {{\n{entries}}}.items():\n"
        "    pathlib.Path(_name).parent.mkdir(parents=True, exist_ok=True)\n"
        "    pathlib.Path(_name).write_bytes(_content.encode() if isinstance(_content, str) else _content)"
    ]


def _content(content: bytes) -> str:
    """Readable where it can be."""
    text = content.decode(errors="replace")
    is_plain = not re.search(r"'''|[\x00-\x08\x0b-\x1f\ufffd]", text) and text.endswith("\n")
    return f"r'''{text}'''" if is_plain else repr(content)


def _seeding(case: Case, seed: int) -> str:
    """As in the run, for the generators that its code can draw from."""
    setups = (case.prelude, case.matrix.setup, *(own.setup + own.stmt for own in case.matrix.variants))
    code = "\n".join([*setups, *(content.decode(errors="replace") for content in case.matrix.files.values())])
    lines = [f"torch.manual_seed({seed})"]
    if re.search(r"random|torchvision", code):
        lines.append(f"import numpy as _numpy, random as _random; _numpy.random.seed({seed}); _random.seed({seed})")
    if case.timing and not seed and "default_rng" in code:
        lines.append(_SEEDED_GENERATORS)
    return "\n".join(lines)


def _first_call(case: Case, variant: Variant, device: str) -> str:
    *leading, last = ast.parse(variant.stmt).body
    lines = [_seeding(case, 1), *map(ast.unparse, leading)]
    lines.append(f"_output = {ast.unparse(last)}" if isinstance(last, ast.Expr) else ast.unparse(last))
    if variant.once:
        lines.insert(1, "_started = timeit.default_timer()")
        lines += ["torch.cuda.synchronize()"] * (device == "cuda")
        lines.append('print(f"{(timeit.default_timer() - _started) * 1e6:.2f} us for the first call")')
    if variant.output:
        lines.append(f"_output = {variant.output.strip()}")
    elif not isinstance(last, ast.Expr):
        lines.append("_output = None")
    lines.append(
        "for _part in _output if isinstance(_output, (tuple, list)) else [_output]:\n"
        "    if isinstance(_part, torch.Tensor) and _part.layout == torch.strided:\n"
        '        print("output", _part.dtype, tuple(_part.shape), "strides", _part.stride(), '
        '"sum", _part.detach().sum().item())'
    )
    if variant.check:
        lines += ["output = _output", variant.check]
    return "\n".join(lines)


def _timing(stmt: str, device: str) -> str:
    tree = ast.parse(stmt)
    names = (node for node in ast.walk(tree) if isinstance(node, ast.Name))
    assigned = sorted({name.id for name in names if isinstance(name.ctx, ast.Store)})
    return _TIMING.format(
        declaration=f"global {', '.join(assigned)}\n    " if assigned else "",
        body=_indented(stmt, 8),
        synchronize="torch.cuda.synchronize()\n" if device == "cuda" else "",
    ).replace("\n    \n", "\n\n")
