"""torch.compile must not pass eager code, or a compile, off as a compiled call."""

import pytest

from support import needs
from support.command import report_of, runner_for_one_round, write

MATRIX = """
setup: |
  import itertools, torch._dynamo
  x, sizes = torch.ones(64), itertools.count(2)
  torch._dynamo.config.cache_size_limit = 64

  def double(x):
      return x * 2

  def past_the_limit():
      torch._dynamo.config.cache_size_limit = 1
      function = torch.compile(double, backend="eager", dynamic=False)
      return [function(torch.ones(size)) for size in (2, 3, 4)] and function

  def recompiling(function=torch.compile(lambda x: x + 1, backend="eager", dynamic=False), calls=itertools.count()):
      is_timed = "was_checked" not in globals() and next(calls) == 30
      return function(torch.ones(next(sizes)) if is_timed else x)
check: was_checked = True
variants:
  eager: double(x)
  inductor: {setup: function = torch.compile(double), stmt: function(x), compiled: true}
  not_compiled: {stmt: double(x), compiled: true}
  falls_back: {setup: function = past_the_limit(), stmt: function(x)}
  recompiles: recompiling()
compare:
  - {base: eager, head: inductor, check_outputs: true}
"""


@pytest.fixture(scope="module")
def run(spec, tmp_path_factory):
    needs.program("g++")
    folder = tmp_path_factory.mktemp("compile")
    matrix = write(folder / "m.yaml", MATRIX)
    runner_for_one_round("run", "--build", spec, "--matrix", matrix, "--collect-code", "--out", folder / "run", code=5)
    return folder / "run"


def test_a_fall_back_or_a_recompile_fails_the_row(run):
    errors = {time["variant"]: time["error"] for time in report_of(run)["times"]}
    assert errors["eager"] is errors["inductor"] is None
    assert "compiled nothing" in errors["not_compiled"]
    assert "fell back to eager" in errors["falls_back"]
    assert "recompiled while the case was being timed" in errors["recompiles"]


def test_compile_time_stands_apart_and_the_code_is_collected(run):
    (row,) = report_of(run)["variant_rows"]
    assert (row["outputs"], row["base_compile_seconds"]) == ("match", None)
    assert row["head_compile_seconds"] > 100 * row["head_seconds"]
    (code,) = run.glob("code/base/*inductor/**/output_code.py")
    assert "extern" in code.read_text()
