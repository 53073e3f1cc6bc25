"""`runner.compare` and `runner.load_run`. What stands here is public, and keeps working in every later release."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, get_type_hints

import click
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from runner.analysis.gate import exit_code
from runner.analysis.repeat import option_words
from runner.cli.measuring import ab
from runner.errors import ExitCode, InputError
from runner.errors import RunnerError as RunnerError
from runner.leases import released_afterwards
from runner.report import markdown
from runner.report.data import json_fields
from runner.store.folder import RunFolder
from runner.workflows import run
from runner.workflows.publish import comparison_of
from runner.workflows.request import RunRequest

_Path = str | os.PathLike[str]
_Texts = str | Sequence[str]


class Row(BaseModel, frozen=True, extra="allow"):
    """A row of `report.json`. docs/reports.md explains the fields."""

    matrix: str
    case: dict[str, Any]
    case_id: str
    label: str
    variant: str
    threads: int
    base: str
    head: str
    build: str | None
    base_seconds: float | None
    head_seconds: float | None
    speedup: float | None
    low: float | None
    high: float | None
    samples: tuple[float, ...]
    verdict: Literal["faster", "slower", "same", "inconclusive", "failed", "reference"]
    outputs: Literal["match", "differ", "unchecked"]
    outputs_note: str | None
    max_error: float | None
    error: str | None
    base_peak_bytes: int | None
    head_peak_bytes: int | None
    base_compile_seconds: float | None
    head_compile_seconds: float | None
    machine: str | None
    rounds: int
    check_failure: str | None
    timing_note: str | None
    base_gb_per_second: float | None
    head_gb_per_second: float | None
    base_gflop_per_second: float | None
    head_gflop_per_second: float | None
    base_float64_error: float | None = None
    head_float64_error: float | None = None
    less_accurate: bool
    outputs_exact: bool
    memory_verdict: Literal["more", "less", "same"] | None
    base_memory_peak_bytes: int | None
    head_memory_peak_bytes: int | None
    base_memory_growth_bytes: int | None
    head_memory_growth_bytes: int | None


class Result(BaseModel, frozen=True):
    folder: Path
    rows: tuple[Row, ...]
    variant_rows: tuple[Row, ...]
    warnings: tuple[str, ...]
    partial: bool
    # What `runner ab` exits with.
    exit_code: int
    markdown: str = Field(repr=False)


def compare(
    *,
    base: str | None = None,
    head: _Texts = (),
    matrix: _Path | Sequence[_Path] = (),
    script: _Path | Sequence[_Path] = (),
    pytest: _Path | Sequence[_Path] = (),
    op: _Texts = (),
    args: Sequence[str] = (),
    stmt: str | None = None,
    setup: str | None = None,
    only: _Texts = (),
    set: _Texts = (),
    threads: int | Sequence[int] | None = None,
    base_name: str | None = None,
    head_name: _Texts = (),
    env: Mapping[str, str] | None = None,
    base_env: Mapping[str, str] | None = None,
    head_env: Mapping[str, str] | None = None,
    with_: _Texts = (),
    base_with: _Texts = (),
    head_with: _Texts = (),
    device: Literal["cpu", "cuda"] | None = None,
    cuda: str | None = None,
    backend: str | None = None,
    python: str | None = None,
    exact: bool = False,
    leave_out: _Path | Sequence[_Path] = (),
    from_source: bool = False,
    build_env: Mapping[str, str] | None = None,
    out: _Path | None = None,
    cpus: str | int | Sequence[int] | None = None,
    timeout: float | str | None = None,
    allocator: Literal["steady", "system"] | None = None,
    threshold: float | None = None,
    budget: float | str | None = None,
    jobs: int | None = None,
    cold_l2: bool = False,
    clock: Literal["wall", "device"] | None = None,
    fail_on: Literal["regression"] | None = None,
    allow_output_changes: bool = False,
    collect_code: bool = False,
    publish_sources: bool = False,
    comment: int | None = None,
    repo: str | None = None,
    shard: str | None = None,
    pins: _Path | None = None,
    slurm: int | None = None,
    slurm_option: Mapping[str, str] | None = None,
    verbose: bool = False,
) -> Result:
    """Does what `runner ab` does, with its options as keywords. Raises RunnerError where that exits with 2 or 3."""
    # Through the command's own parser, so that both have the same defaults, settings and checks.
    keywords, types, words = dict(locals()), get_type_hints(compare), []
    for name, given in keywords.items():
        try:
            value = TypeAdapter(types[name]).validate_python(given)
        except ValidationError as error:
            raise InputError(f"{name}={given!r} is not valid.", f"{error.errors()[0]['msg']}.") from None
        if name in ("threads", "cpus") and isinstance(value, Iterable) and not isinstance(value, str):
            value = ",".join(map(str, value)) or None
        if name != "args":
            words += option_words("--" + name.strip("_").replace("_", "-"), value)
    try:
        parameters = ab.make_context("ab", [*words, "--", *args]).params
    except click.UsageError as error:
        raise InputError(error.format_message()) from None
    with released_afterwards():
        outcome = run.start(RunRequest.of(parameters), lambda text: None)
    return _result(outcome._replace(comparison=comparison_of(outcome.folder)))


def load_run(path: _Path) -> Result:
    """Opens a run folder of any release, and changes nothing in it."""
    comparison = comparison_of(folder := RunFolder.open(Path(os.path.expanduser(path))))
    code = ExitCode.INTERRUPTED if comparison.is_partial else exit_code(comparison)
    return _result(run.Outcome(folder, comparison, code))


def _result(outcome: run.Outcome) -> Result:
    folder, comparison, code = outcome
    return Result(
        folder=folder.path,
        rows=tuple(Row(**json_fields(row, comparison.metrics)) for row in comparison.rows),
        variant_rows=tuple(Row(**json_fields(row, comparison.metrics)) for row in comparison.variant_rows),
        warnings=tuple(comparison.warnings),
        partial=comparison.is_partial,
        exit_code=code.value,
        markdown=markdown.render(comparison),
    )
