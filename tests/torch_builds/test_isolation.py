"""Each variant and each case runs under the state that its own setup made."""

import json

import pytest

from support import needs
from support.command import DATA, report_of, runner, runner_for_one_round, write

# How to change something in the process, and how to see that it is changed.
STATES = {
    "sdp": ("torch.backends.cuda.enable_flash_sdp(False)", "not torch.backends.cuda.flash_sdp_enabled()"),
    "grad": ("torch.set_grad_enabled(False)", "not torch.is_grad_enabled()"),
    "denormal": ("torch.set_flush_denormal(True)", "(x * 1e-20 * 1e-20).item() == 0"),
    "logging": ("logging.getLogger('mine').setLevel(10)", "logging.getLogger('mine').isEnabledFor(10)"),
    "warnings": ("warnings.filterwarnings('error', 'mine')", "'mine' in repr(warnings.filters)"),
    "printing": ("torch.set_printoptions(precision=9)", "len(str(x / 3)) > 18"),
    "variable": ("os.environ['MODE'] = 'on'", "'MODE' in os.environ"),
    "config": ("import torch._inductor.config; torch._inductor.config.debug = True", "inductor_debugs()"),
    "patch": ("F.relu = lambda x, inplace=False, inner=F.relu: inner(x) + 1", "F.relu(x).item() - 1"),
    "method": ("setattr(torch.nn.ReLU, 'forward', torch.nn.Tanh.forward)", "torch.nn.ReLU().forward(x).item() < 1"),
    "mock": ("mock.patch('torch.nn.functional.gelu', return_value=None).start()", "F.gelu(x) is None"),
    "hook": (
        "torch.nn.modules.module.register_module_forward_hook(lambda m, i, o: o + 1)",
        "torch.nn.Identity()(x).item() - 1",
    ),
    "device": ("torch.set_default_device('meta')", "torch.ones(1).is_meta"),
    "setter": (
        "torch.__future__.set_overwrite_module_params_on_conversion(True)",
        "torch.__future__.get_overwrite_module_params_on_conversion()",
    ),
    "helper": ("helper.go_fast()", "helper.is_fast"),
    "imported": ("import patcher", "F.elu is None"),
}
SETUP = """
import logging, os, sys, warnings, helper, torch.nn.functional as F
from unittest import mock
x = torch.ones(1)
def inductor_debugs(): return "torch._inductor.config" in sys.modules and torch._inductor.config.debug
"""
SEEN = "{" + ", ".join(f"{name!r}: int({seen})" for name, (_, seen) in STATES.items()) + "}"
STMT = f"assert (seen := {{name: on for name, on in {SEEN}.items() if on}}) == wanted, seen"


def errors_of(spec, folder, keys):
    write(folder / "helper.py", "is_fast = False\ndef go_fast():\n    global is_fast\n    is_fast = True\n")
    write(folder / "patcher.py", "import torch.nn.functional as F\nF.elu = None\n")
    matrix = write(folder / "m.yaml", json.dumps({"files": ["helper.py", "patcher.py"], "compare": [], **keys}))
    runner_for_one_round("run", "--build", spec, "--matrix", matrix, "--out=run", code=None)
    return {
        (time["label"], time["variant"]): time["error"] for time in report_of("run")["times"] if not time["seconds"]
    }


@pytest.mark.parametrize("release", ["2.2.2", "stable"])
def test_no_case_leaks_into_a_later_one(release, tmp_path):
    setup = SETUP + "".join(f"if changed == {name!r}:\n    {change}\n" for name, (change, _) in STATES.items())
    axes = {"changed": [*STATES, "nothing"]}
    keys = {"axes": axes, "setup": setup + "wanted = {changed: 1} if changed != 'nothing' else {}", "stmt": STMT}
    assert errors_of(f"python:{needs.real_torch(release)}", tmp_path, keys) == {}


def test_a_patch_is_not_laid_over_itself_for_the_next_case_or_variant(spec, tmp_path):
    setup = f"{SETUP}{STATES['patch'][0]}\n{STATES['imported'][0]}\nwanted = {{'patch': 1, 'imported': 1}}"
    assert (
        errors_of(spec, tmp_path, {"axes": {"n": [1, 2, 3]}, "setup": setup, "variants": {"a": STMT, "b": STMT}}) == {}
    )


@pytest.mark.parametrize(
    "names", [["sdp", "config"], list(STATES)[3:12]], ids=["a few", "more than get a process each"]
)
def test_no_variant_leaks_into_another(spec, tmp_path, names):
    variants = {name: {"setup": f"{STATES[name][0]}\nwanted = {{{name!r}: 1}}", "stmt": STMT} for name in names}
    variants["plain"] = {"setup": "wanted = {}", "stmt": STMT}
    assert errors_of(spec, tmp_path, {"setup": SETUP, "variants": variants}) == {}


def test_two_variants_keep_their_own_kernels(spec):
    runner_for_one_round("run", "--build", spec, "--matrix", DATA / "faults/variant-switches.yaml", "--out=run")
    assert [time["error"] for time in report_of("run")["times"]] == [None, None]


UNSEEN_STATE = """
axes: {n: [0, 1, 2, 3]}
files: hidden.py
setup: import hidden; hidden.note(n)
stmt: hidden.work(n)
"""
HIDDEN = """
import os, time
_state = {"seen": set()}

def note(n):
    _state["seen"].add(n)

def work(n):  # the head is slow, unless an earlier case has warmed it up
    is_cold = "HEAD" in os.environ and _state["seen"] == {n}
    time.sleep(0.002 if is_cold else 0.001)
    return n
"""


@pytest.mark.alone
def test_what_an_earlier_case_has_left_unnoticed_decides_no_verdict(spec, tmp_path):
    write(tmp_path / "hidden.py", HIDDEN)
    matrix = write(tmp_path / "m.yaml", UNSEEN_STATE)
    runner("ab", "--base", spec, "--head", spec, "--head-env=HEAD=1", "--matrix", matrix, "--out=run")
    rows = report_of("run")["rows"]
    assert [(row["verdict"], row["speedup"]) for row in rows] == [("slower", pytest.approx(0.5, rel=0.2))] * 4


SHARED_FILE = f"""
axes: {{value: {[*range(24)]}}}
setup: |
  import time
  x = torch.Tensor(torch.FloatStorage.from_file.__call__("buffer.bin", True, 1000)).fill_(value)
  print("working in", __import__("os").getcwd())
  time.sleep(0.05)
stmt: x.sum()
"""


@pytest.mark.alone
def test_cases_that_are_checked_side_by_side_do_not_meet_in_a_file(spec, tmp_path):
    """The call is written so that nothing in its text gives the file away."""
    matrix = write(tmp_path / "m.yaml", SHARED_FILE)
    runner_for_one_round("ab", "--base", spec, "--head", spec, "--matrix", matrix, "--out=run")
    assert [row["outputs"] for row in report_of("run")["rows"]] == ["match"] * 24
    assert "/lane1/" in (tmp_path / "run/logs/head-worker.log").read_text()
