import json
import sys

import pytest

from support.command import UNTIMED, report_of, runner, runner_for_one_round, runner_here, write


def cases(tmp_path, text, *options):
    return json.loads(runner_here("matrix", write(tmp_path / "m.yaml", text + "\nstmt: shape"), "--json", *options).out)


@pytest.mark.parametrize(
    ("axes", "labels"),
    [
        (" {shape: [(64, 768), (3,3,3), (5,), ()]}", ["(64, 768)", "(3, 3, 3)", "(5,)", "()"]),
        ("\n  shape:\n    - (64, 768)\n    - ((1, 2), (3, None))", ["(64, 768)", "((1, 2), (3, None))"]),
        (" {both: [{shape: (1, 2, 2), other: (3, 2), n: 1}]}", ["(1, 2, 2)"]),
        (" {shape: (2, 3)}", ["(2, 3)"]),
        (" {shape: ['(2, 3)', [2, 3]]}", ["(2, 3)", "[2, 3]"]),
    ],
)
def test_tuples_however_they_are_written(tmp_path, axes, labels):
    assert [case["label"] for case in cases(tmp_path, f"label: '{{shape}}'\naxes:{axes}")] == labels


def test_filters_take_a_tuple_as_they_take_a_list(tmp_path):
    text = "axes: {shape: [(1, 2), (3, 4), (5, 6)]}\nexclude: [{shape: (1, 2)}]"
    assert [case["case"] for case in cases(tmp_path, text, "--only=shape=(1, 2),3x4")] == [{"shape": [3, 4]}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("axes: {shape: [(64), 1]}", "is no tuple"),
        ("axes: {shape: [(64, 1]}", "is no tuple"),
        ("axes: {shape: [a]}\nobjects: shap", "Did you mean 'shape'?"),
        ("axes: {shape: [a b]}\nobjects: shape", "'a b' is not a Python expression"),
    ],
)
def test_bad_values(tmp_path, text, message):
    assert message in runner_here("matrix", write(tmp_path / "m.yaml", text + "\nstmt: shape"), code=2).err


@pytest.mark.parametrize(
    ("rest", "is_warned"),
    [("stmt: f(dtype=dtype)", True), ("stmt: f(eval(dtype))", False), ("objects: dtype\nstmt: f(dtype)", False)],
)
def test_a_text_that_looks_like_an_object_is_pointed_out(tmp_path, rest, is_warned):
    result = runner_here("matrix", write(tmp_path / "m.yaml", "axes: {dtype: [torch.float32]}\n" + rest))
    assert ("add `objects: [dtype]`" in result.err) == is_warned


def test_the_code_gets_them_also_from_the_stored_run(tmp_path, miniature):
    text = (
        "axes: {shape: [(1, 2)], kind: [torch.Tensor], text: [torch.Tensor]}\nobjects: kind\nstmt: '1'\n"
        "setup: assert (shape, kind, text) == ((3, 4), torch.Tensor, 'torch.Tensor')"
    )
    build = f"--build=python:{sys.executable}", f"--env=PYTHONPATH={miniature['PYTHONPATH']}"
    runner(
        "run",
        *build,
        "--matrix",
        write(tmp_path / "m.yaml", text),
        "--set=shape=3x4",
        UNTIMED,
        "--out=run",
        code=6,
    )
    runner_for_one_round("resume", "run", "--budget=60")
    assert report_of("run")["times"][0]["error"] is None
    assert "shape = (3, 4)\nkind = torch.Tensor\n" in runner_here("repro", "run").out
