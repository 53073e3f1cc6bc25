"""The JSON Schema for editors must agree with the runner."""

import json

import jsonschema
import pytest
import yaml

from support.command import DATA, ROOT, runner_here, write


def editors_errors(text):
    schema = json.loads(runner_here("matrix", "--schema").out)
    jsonschema.Draft202012Validator.check_schema(schema)
    return [error.message for error in jsonschema.Draft202012Validator(schema).iter_errors(yaml.safe_load(text))]


@pytest.mark.parametrize(
    "path", [*sorted(ROOT.glob("matrices/*.yaml")), DATA / "format-1/matrix.yaml"], ids=lambda path: path.name
)
def test_what_the_runner_ships_is_valid(path):
    assert editors_errors(path.read_text()) == []


@pytest.mark.parametrize(
    ("text", "is_valid"),
    [
        ("stmt: a\nname: 7\nrequires: numpy\nthreads: [1, 2]\nexclude: {device: cuda}\ncompare:", True),
        ("variants: {a: a, b: {stmt: b, when: threads > 1}}\ncompare: {base: a, head: b}\ntolerance:", True),
        ("stmt: a\nthreads:", True),
        ("stmt: a\naxis: {}", False),
        ("stmt: a\nthreads: 0", False),
        ("stmt: [a]", False),
        ("stmt: a\ncompiled: 1", False),
        ("variants: {a: {stmt: a, referense: true}}", False),
        ("stmt: a\ntolerance: {float33: {atol: 1}}", False),
        ("stmt: a\ntolerance: {uint8: {atol: -1}}", False),
    ],
)
def test_an_editor_accepts_what_the_runner_does(tmp_path, text, is_valid):
    runner_here("matrix", write(tmp_path / "m.yaml", text), code=0 if is_valid else 2)
    assert (editors_errors(text) == []) == is_valid
