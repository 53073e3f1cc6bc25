"""Wrong results that a weak check passes, and honest rounding that a strict one flags."""

import pytest

from support import needs
from support.command import DATA, UNTIMED, report_of, rows_by, runner, runner_for_one_round, write

# For each case of many-ways.yaml, the words of its note.
DIFFERENCES = {
    "control_wrong": "largest error 1,",
    "stale_cache": "on a call with other values",
    "dirty_scratch": "on call 2",
    "momentum_dropped": "on call 2",
    "lost_grad": "only on the base it requires a gradient",
    "alias": "only on the head it shares memory with an input",
    "shared_out": "only on the head it shares memory",
    "stride0": "only on the head it has elements that share memory",
    "stride_gaps": "only on the head it has gaps between its elements",
    "mutates_input": "only one side has updated it",
    "py_list": "stats[0]",
    "custom_obj": "output.logits",
    "dropout_unscaled": "chance does not explain this",
    "subclass_lost": "only on the base it is of the subclass",
    "grad_mode_leak": "is_grad_enabled",
    **dict.fromkeys(("grad_mean_negated", "grad_mean_zero"), "x.grad"),
    **dict.fromkeys(("tiny_f32", "tiny_f64", "tiny_inplace", "item_tiny", "sgd_wrong_way"), "largest error"),
    **dict.fromkeys(("softmax_vocab", "softmax_bf16", "softmax_bf16_zero"), "largest error"),
}
OPTIMIZERS = """
axes: {fault: [momentum, decay, none]}
setup: |
  import os, sys
  weight = torch.nn.Parameter(torch.randn(64, 64))
  weight.grad = torch.randn(64, 64)
  is_head = "HEAD" in os.environ
  if fault == "decay":
      optimizer = torch.optim.AdamW([weight], weight_decay=0 if is_head else 0.01)
  else:
      optimizer = torch.optim.SGD([weight], lr=1e-3, momentum=0.9, foreach=False)
  def step():
      kept = [state["momentum_buffer"].clone() for state in optimizer.state.values() if fault == "momentum"]
      optimizer.step()
      if is_head and kept:
          optimizer.state[weight]["momentum_buffer"].copy_(kept[0])
stmt: step()
"""


def run_of(spec, folder, *matrices, code, options=()):
    given = (f"--matrix={DATA / 'faults' / name}" for name in matrices)
    words = ("ab", "--base", spec, "--head", spec, "--head-env=HEAD=1", *given, *options, "--out", folder)
    return runner_for_one_round(*words, code=code)


@pytest.fixture(scope="module")
def many_ways(spec, tmp_path_factory):
    run_of(spec, folder := tmp_path_factory.mktemp("ways") / "run", "many-ways.yaml", code=4)
    return rows_by("case", folder)


@pytest.mark.parametrize("case", DIFFERENCES)
def test_each_planted_difference_is_found_and_named(many_ways, case):
    assert many_ways[case]["outputs"] == "differ"
    assert DIFFERENCES[case] in many_ways[case]["outputs_note"]


def test_the_others_match_and_only_equal_bits_are_called_that(many_ways):
    others = {
        case: (row["outputs"], row["outputs_exact"]) for case, row in many_ways.items() if case not in DIFFERENCES
    }
    assert others == {"control_same": ("match", True), "neg_zero": ("match", False)}


def test_zeros_and_a_wrong_assignment_differ(spec, tmp_path):
    run_of(spec, tmp_path / "run", "assignment.yaml", "zero-gradient.yaml", "zero-softmax.yaml", code=4)
    assert [row["outputs"] for row in report_of(tmp_path / "run")["rows"]] == ["differ"] * 3


def test_an_optimizer_is_judged_by_its_steps(spec, tmp_path):
    run_of(spec, tmp_path / "run", write(tmp_path / "m.yaml", OPTIMIZERS), code=4)
    rows = rows_by("fault", tmp_path / "run")
    assert [row["outputs"] for row in rows.values()] == ["differ", "differ", "match"]
    assert rows["momentum"]["outputs_note"].startswith("on call 2")


def test_more_memory_is_a_regression(spec, tmp_path):
    said = run_of(spec, tmp_path / "run", "memory.yaml", code=1, options=["--fail-on=regression"]).out
    peak, leak = rows_by("fault", tmp_path / "run").values()
    assert (peak["memory_verdict"], leak["memory_verdict"]) == ("more", "more")
    assert peak["head_memory_peak_bytes"] == pytest.approx(2**30, rel=0.01)
    assert (leak["base_memory_growth_bytes"], leak["head_memory_growth_bytes"]) == (0, pytest.approx(4096, rel=0.1))
    assert "Regression: " in said


def test_memory_outside_torchs_allocator_counts_and_equal_use_is_the_same(spec, tmp_path):
    text = """
    axes: {where: [numpy, malloc, both_leak, nowhere]}
    setup: |
      import ctypes, os, numpy
      head, x, libc = "HEAD" in os.environ, torch.ones(1000), ctypes.CDLL(None)
    stmt: |
      len(numpy.ones(2_000_000 if head and where == "numpy" else 1))
      (where == "both_leak" or head and where == "malloc") and libc.malloc(256)
      x + 1
    """
    run_of(spec, tmp_path / "run", write(tmp_path / "m.yaml", text), code=0)
    assert [row["memory_verdict"] for row in report_of(tmp_path / "run")["rows"]] == ["more", "more", "same", "same"]


def test_another_order_of_rounding_is_no_difference(spec, tmp_path):
    run_of(spec, tmp_path / "run", "only-rounding.yaml", code=0)
    rows = rows_by("case", tmp_path / "run")
    assert {case: row["outputs"] for case, row in rows.items() if row["outputs"] != "match"} == {
        "all_noise": "unchecked"
    }
    assert not [case for case, row in rows.items() if row["less_accurate"]]
    assert rows["sgd"]["head_float64_error"] > 0


FORMS = {
    "cache_in_a_module": ("holder([x, x * head])", "differ"),
    "equal_modules": ("holder([x, x * 2])", "match"),
    "blocks": ("x.to_sparse_bsr((2 + 2 * head,) * 2)", "differ"),
    "equal_blocks": ("x.to_sparse_bsr((2, 2))", "match"),
    "zero_point": ("torch.quantize_per_tensor(x, 0.01, 100 * head, torch.quint8)", "differ"),
    "nested": ("(list if head else torch.nested.nested_tensor)([x + 0, x[:2] + 0])", "differ"),
    "biased": ("(x * (1 + 0.02 * head)).bfloat16()", "less accurate"),
    "gradient": ("(y := x.clone().requires_grad_(), (y * (1 - head)).sum().backward())[0]", "differ"),
    "stale_labels": ("(_labels if head else labels) + x", "differ"),
    "pickled": ("__import__('pickle').dumps(x + 1) + os.urandom(4)", "unchecked"),
    "workspace": ("(head and not _kept and _kept.append(torch.ones(5_000_000))) or x + 1", "more"),
    "rare_leak": ("rare_leak()", "more"),
    "static_workspace": (
        "(head and not hasattr(os, 'w') and setattr(os, 'w', torch.ones(5_000_000))) or x + 1",
        "more",
    ),
    "stale_weights": ("x @ (_packed if head else layer.weight)", "differ"),
    "packed_weights": ("x @ (packed(layer.weight._version) if head else layer.weight)", "match"),
}


def test_what_lies_in_special_tensors_and_modules_counts(spec, tmp_path):
    matrix = f"""
    axes: {{name: {list(FORMS)}}}
    setup: |
      import functools, itertools, os, time
      head, x, calls, _kept = int("HEAD" in os.environ), torch.rand(64, 64), itertools.chain(range(10**9)), []
      labels = torch.randint(9, (64, 64)); _labels = labels.clone()
      layer = torch.nn.Linear(64, 64).requires_grad_(False); _packed = layer.weight.clone()
      packed = functools.lru_cache(lambda version: layer.weight.clone())
      def holder(tensors):
          module = torch.nn.Linear(2, 2)
          module.cache = tensors
          return module
      def rare_leak():
          time.sleep(3e-4)
          if head and next(calls) % 100 == 5: _kept.append(torch.ones(100_000))
          return x + 1
      exec("def f(): return " + { {name: form[0] for name, form in FORMS.items()} }[name])
    stmt: f()
    """
    run_of(spec, tmp_path / "run", write(tmp_path / "m.yaml", matrix), code=4)
    rows = rows_by("name", tmp_path / "run")
    found = {name: "less accurate" if row["less_accurate"] else row["outputs"] for name, row in rows.items()}
    found |= {name: rows[name]["memory_verdict"] for name in ("rare_leak", "workspace", "static_workspace")}
    assert found == {name: form[1] for name, form in FORMS.items()}


def test_a_gradient_scaler_that_never_grows_differs(tmp_path):
    text = """
    setup: |
      import os
      weight = torch.nn.Parameter(torch.ones(8))
      optimizer = torch.optim.SGD([weight], lr=0.1)
      scaler = torch.amp.GradScaler("cpu", growth_interval=2)
      def step():
          optimizer.zero_grad()
          scaler.scale(weight.square().sum()).backward()
          scaler.step(optimizer)
          scaler.update(65536.0 if "HEAD" in os.environ else None)
    stmt: step()
    """
    run_of(f"python:{needs.real_torch('stable')}", tmp_path / "run", write(tmp_path / "m.yaml", text), code=4)
    (row,) = report_of(tmp_path / "run")["rows"]
    assert "scaler._" in row["outputs_note"]


def test_a_difference_that_the_first_values_do_not_show_is_found(spec):
    sides = "--base", spec, "--head", spec, "--head-env=HEAD=1"
    runner("ab", *sides, "--matrix", DATA / "faults/quiet-differences.yaml", "--out=run", UNTIMED, code=4)
    rows = {row["variant"]: row for row in report_of("run")["rows"]}
    notes = {
        "stuck_generator": "only the base gives other draws",
        "seeds": "the global mode seed",
        "small_decay": "largest error",
        "inference": "only on the head it is an inference tensor",
        "gaps": "only on the head it has gaps between its elements",
        "plain_tuple": "only on the base it is in a named tuple",
        "mended": "the head is far nearer",
    }
    assert {name for name, row in rows.items() if row["outputs"] == "differ"} == notes.keys()
    assert [name for name, words in notes.items() if words not in rows[name]["outputs_note"]] == []
    assert rows["tail"]["less_accurate"]
    assert [rows[name]["memory_verdict"] for name in ("cycle", "large_storage")] == ["more", "more"]
