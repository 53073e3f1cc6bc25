"""Faster must not mean wrong: planted differences between two real builds."""

import pytest

from support.command import rows_by, runner_for_one_round, write

# For each case: the statement's value, where `head` is 1 on the head, and what must be said of it.
CASES = {
    "equal": ("x * 2", "match", None),
    "rounding": ("x * (1 + 1e-6 * head)", "match", None),
    "other_order": ("x * 3 / 7 if head else x / 7 * 3", "match", None),
    "cancelling": ("((x + 999) - 999 if head else x) + 1", "match", None),
    "cancelling_no_more": ("(x if head else (x + 999) - 999) + 1", "match", None),
    "cancelling_badly": ("((x + 9999) - 9999 if head else x) + 1", "differ", "largest error"),
    "wrong_value": ("x + 0.5 * head * (x == x.max())", "differ", "largest error 0.5, in 1 of"),
    "integer_off_by_one": ("torch.tensor([2**60 + head])", "differ", "largest error 1"),
    "within_the_matrixs_tolerance": ("torch.tensor([5 + head], dtype=torch.uint8)", "match", None),
    "memory_format": ("x.contiguous(memory_format=torch.channels_last) if head else x", "differ", "channels_last"),
    "shape": ("x[head:]", "differ", "shape [2, 3, 4, 5] against [1, 3, 4, 5]"),
    "dtype": ("x.double() if head else x", "differ", "dtype float32 against float64"),
    "nan_on_both": ("torch.tensor([float('nan'), float('inf'), 1 + 1e-6 * head])", "match", None),
    "nan_on_one": ("torch.tensor([float('nan') if head else 1.0])", "differ", "NaN"),
    "bfloat16": ("x.bfloat16() + head", "differ", "largest error"),
    "complex": ("x * (1 + 1j * head)", "differ", "largest error"),
    "bool": ("torch.tensor([True, bool(head)])", "differ", "1 of 2 values"),
    "image": ("Image.new('RGB', (4, 4), (0, 9 * head, 0))", "differ", "largest error 9"),
    "nested": ("{'a': [x, (None, x + head)], 'b': 'text'}", "differ", "output['a'][1][1]"),
    "structure": ("[x] * (1 + head)", "differ", "only one side has output[1]"),
    "sparse": ("(x + head).to_sparse()", "differ", "values()"),
    "end_of_a_large_one": (
        "torch.cat([torch.zeros(3_000_000), torch.tensor([1.0 * head])])",
        "differ",
        "1 of 3,000,001",
    ),
    "opaque": ("object()", "unchecked", "cannot be compared"),
    "other_input": ("shifted * 2", "unchecked", "different inputs (shifted)"),
    "seeded": ("torch.rand(3)", "match", None),
    "random": ("torch.rand(3 + head)[-3:]", "unchecked", "drew differently"),
    "random_in_another_shape": ("torch.rand(3 + head)", "differ", "shape [3] against [4]"),
    "drawn_alike_and_wrong": ("torch.rand(3) + head", "differ", "largest error 1"),
    "drawn_input": ("drawn.sin()", "match", "given the base's inputs"),
    "drawn_input_and_wrong": ("drawn.sin() + head", "differ", "largest error 1"),
    "drawn_input_in_a_graph": ("torch.autograd.grad(graph, leaf, retain_graph=True)", "unchecked", "RandomState(0)"),
    "written_to_out": ("(torch.add(x, head, out=out), None)[1]", "differ", "out: largest error 1"),
    "resized": ("torch.add(x, 1, out=to_resize)", "match", "changes its input (to_resize)"),
    "gradient": ("(layer(x).sum() * (1 + head)).backward()", "differ", "layer.weight.grad"),
    "cleared_gradient": ("((layer(x).sum() * (1 + head)).backward(), layer.zero_grad(), x)", "differ", "gradient of"),
    "zeroed_gradient": (
        "((layer(x).sum() * (1 + head)).backward(), layer.zero_grad(False), x)",
        "differ",
        "gradient of",
    ),
    "dropped_gradient": (
        "(torch.autograd.grad(layer(x).sum() * (1 + head), layer.bias), x)[1]",
        "differ",
        "gradient of",
    ),
    "equal_cleared_gradient": ("(layer(x).sum().backward(), layer.zero_grad(), x)", "match", None),
    "no_gradient": ("None if head else layer(x).sum().backward()", "differ", "type tensor against None"),
    "traced": ("(traced(x).sum() * (1 + head)).backward()", "differ", "traced.weight.grad"),
    "buffer": ("(norm(x + head), 1)[1]", "differ", "norm.running_mean"),
    "small_step_not_taken": ("(layer.bias.data.add_(1e-6 * head), 1)[1]", "differ", "only one side has updated it"),
    "unseeded": ("list(os.urandom(20))", "unchecked", "does not repeat its own output"),
    "in_place": ("x.add_(1)", "match", "changes its input (x)"),
    "failing_check": ("x", "differ", "the check failed on head: AssertionError: planted"),
}
MATRIX = f"""
axes:
  name: [{", ".join(CASES)}]
tolerance:
  uint8: {{atol: 1}}
setup: |
  import os
  from PIL import Image
  x = torch.arange(120.0).reshape(2, 3, 4, 5) / 7
  shifted = x + int(os.environ["HEAD"]) if name == "other_input" else x
  out, to_resize, norm = torch.empty_like(x), torch.empty(0), torch.nn.BatchNorm2d(3)
  layer = None if name == "other_input" else torch.nn.Linear(5, 2)
  traced = torch.jit.trace(torch.nn.Linear(5, 2), x) if name == "traced" else None
  if name.startswith("drawn_input"):  # as two releases that draw differently from one seed
      drawn = torch.randn(20 + int(os.environ["HEAD"]))[-10:]
      leaf = drawn.clone().requires_grad_()
      graph = (leaf * 2).exp().sum()
  code = {{{", ".join(f"{name!r}: {case[0]!r}" for name, case in CASES.items())}}}[name]
  exec(f"def compute(head={{os.environ['HEAD']}}): return {{code}}")
stmt: compute()
check: assert name != "failing_check" or os.environ["HEAD"] == "0", "planted"
"""


@pytest.fixture(scope="module")
def run(spec, tmp_path_factory):
    folder = tmp_path_factory.mktemp("outputs")
    matrix = write(folder / "m.yaml", MATRIX)
    sides = ("--base", spec, "--head", spec, "--base-env=HEAD=0", "--head-env=HEAD=1")
    runner_for_one_round("ab", *sides, "--matrix", matrix, "--out", folder / "run", code=4)
    return folder / "run"


@pytest.mark.parametrize("name", CASES)
def test_each_kind_of_output_is_judged_rightly(run, name):
    row, (_, result, words) = rows_by("name", run)[name], CASES[name]
    assert row["outputs"] == result, row
    assert words in row["outputs_note"] if words else row["outputs_note"] is None


def test_outputs_that_are_not_equal_bit_for_bit_get_their_errors_against_float64(run):
    rows = rows_by("name", run)
    errors = {name: (row["base_float64_error"], row["head_float64_error"]) for name, row in rows.items()}
    # Half a step of a float32 between 16 and 32, and of one near 1,000.
    near, far = pytest.approx(2**-20, rel=0.1), pytest.approx(2**-15, rel=0.15)
    assert (errors["cancelling"], errors["cancelling_no_more"]) == ((near, far), (far, near))
    assert errors["cancelling_badly"] == (near, pytest.approx(2**-11, rel=0.15))
    assert 0 < max(errors["other_order"]) < 1e-6
    assert errors["buffer"] == (pytest.approx(0, abs=1e-6), pytest.approx(0.1))
    assert {errors[name] for name in ("equal", "integer_off_by_one", "drawn_alike_and_wrong")} == {(None, None)}


def test_a_head_that_is_much_less_accurate_is_flagged_although_the_outputs_match(run):
    flagged = [name for name, row in rows_by("name", run).items() if row["less_accurate"]]
    assert flagged == ["rounding", "cancelling", "nan_on_both"]  # the last has the first one's error beside its NaN
    lines = [line for line in (run / "speedup.md").read_text().splitlines() if line.startswith("- **less accurate**")]
    assert ["against float64 grew" in line for line in lines] == [True] * 3
    assert "less accurate: the error against float64 grew" in min(run.glob("repro/*-name-cancelling-*")).read_text()


def test_peak_memory_is_that_of_one_call(run):
    rows = rows_by("name", run)
    assert (rows["dtype"]["base_peak_bytes"], rows["dtype"]["head_peak_bytes"]) == (0, 120 * 8)
    assert rows["end_of_a_large_one"]["head_peak_bytes"] == pytest.approx(24e6, rel=0.01)


def test_a_failed_check_is_counted_apart_and_every_unchecked_row_has_its_reason(run):
    summary = (run / "speedup.md").read_text().partition("###")[0]
    differing = sum(result == "differ" for _, result, _ in CASES.values()) - 1
    assert f" {differing} differ, " in summary
    assert "The check failed in 1 row." in summary
    assert all(words in summary for _, result, words in CASES.values() if result == "unchecked")


def test_the_differences_lead_the_report_and_get_scripts(run):
    assert "**outputs differ**" in (run / "speedup.md").read_text().partition("###")[0]
    assert list(run.glob("repro/*wrong_value*.py"))
