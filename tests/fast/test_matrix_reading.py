import json
import time

import pytest

from support.command import runner_here

CLEAN = """\
name: Café
axes:
  dtype: [uint8, float32]
  shape:
    - {size: [224, 224], pad: 2}
    - {size: [512, 512], pad: 8}
  mode: [edge]
setup: |
  import torch
  x = torch.ones(size)
stmt: x + pad
"""
ANCHORED = """\
# A comment
x-square: &square {size: [224, 224], pad: 2}
name: Café  # and another
axes:
  dtype:
    - uint8
    - "float32"
  shape:
    - *square
    - {<<: *square, size: [512, 512], pad: 8}
  mode: edge
stmt: x + pad
...
"""


def cases(tmp_path, content, name="m.yaml"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return json.loads(runner_here("matrix", name, "--json").out)


def refusal(tmp_path, content):
    (tmp_path / "m.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return runner_here("matrix", "m.yaml", code=2).err


def test_every_combination_is_a_case(tmp_path):
    found = cases(tmp_path, CLEAN)
    assert [(case["case"]["dtype"], case["case"]["pad"]) for case in found] == [
        ("uint8", 2),
        ("uint8", 8),
        ("float32", 2),
        ("float32", 8),
    ]
    assert found[1].pop("case_id")
    assert found[1] == {
        "matrix": "Café",
        "case": {"dtype": "uint8", "size": [512, 512], "pad": 8, "mode": "edge"},
        "label": "dtype=uint8 size=[512,512] pad=8 mode=edge",
        "threads": 1,
        "variants": ["torch"],
    }


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (CLEAN.encode("utf-8-sig"), "m.yaml"),
        (CLEAN.replace("\n", "\r\n"), "m.yaml"),
        (CLEAN.replace("\n", "\r"), "m.yaml"),
        (CLEAN.replace("\n", "\r\n").encode("utf-16"), "m.yaml"),
        (CLEAN.encode("utf-16-be"), "m.yaml"),
        (CLEAN.rstrip(), "my matrix é.yml"),
        (f"---\n{CLEAN}---\n", "m.yaml"),
        (ANCHORED, "m.yaml"),
    ],
    ids=["bom", "crlf", "cr", "utf-16", "utf-16 without a mark", "odd name", "markers", "anchors"],
)
def test_a_file_as_people_save_it_gives_the_same_cases(tmp_path, content, name):
    assert cases(tmp_path, content, name) == cases(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("1e-3", 0.001),
        ("1E5", 100000.0),
        ("1_000", 1000),
        ("0x10", 16),
        ("-.5", -0.5),
        ("None", None),
        ("True", True),
        ('"no"', "no"),
        ("'010'", "010"),
        ('"(256, 256)"', "(256, 256)"),
        ("1:30", "1:30"),
        ("2026-12-01", "2026-12-01"),
        ("none", "none"),
    ],
)
def test_a_value_is_read_as_meant(tmp_path, typed, meant):
    value = cases(tmp_path, f"axes:\n  a:\n    - {typed}\nstmt: a")[0]["case"]["a"]
    assert (value, type(value)) == (meant, type(meant))


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("stmt: a\naxes:\n  a: [no, maybe]", 3, "could be a boolean or text"),
        ("stmt: a\naxes:\n  a: [off]", 3, 'false, or "off" in quotes'),
        ("stmt: a\naxes:\n  a: [010]", 3, "octal"),
        ("stmt: a\naxes:\n  a: 1, 2", 3, "Write [1, 2]"),
        ("stmt: a\nname: x\nstmt: b", 3, "given twice; the first is on line 1"),
        ("stmt: a\naxes:\n\ta: [1]", 3, "a tab"),
        ("stmt: a\naxis: {}", 2, "Did you mean 'axes'?"),
        ("variants:\n  a: {stmt: a, referense: true}", 2, "Did you mean 'reference'?"),
        ("stmt: a\naxes: {size: [1]}\nexclude:\n  - {sise: 1}", 4, "Did you mean 'size'?"),
        ("stmt: a\naxes: {mode: [near]}\nexclude:\n  - {mode: naer}", 4, "which no case has"),
        ("variants:\n  a: {stmt: a, setpu: b}", 2, "unknown key 'setpu' in the variant 'a'"),
        ("stmt: a\nfiles: [~]", 2, "is not a file"),
        ("stmt: a\nrequires: [[a]]", 2, "an entry of `requires` must be text"),
        ("axes: {size: [1]}\nvariants:\n  a: {stmt: a, when: sise == 1}", 3, "unknown name 'sise'"),
        ("stmt: a\naxes: {size: [1]}\nlabel: '{sise}'", 3, "unknown name 'sise'"),
        ("stmt: a\nsetup: |\n  x = 1\n  y = = 2\n", 4, "syntax error in `setup`"),
        ("stmt: a\naxes:\n  a: [1, 1]", 3, "has this value twice"),
        ("stmt: a\naxes:\n  a: []", 3, "has no values"),
        ("stmt: a\naxes:\n  device: [cpu]", 3, "Use --device"),
        ("stmt: a\naxes:\n  my-size: [1]", 3, "cannot be a Python variable"),
        ("stmt: a\naxes:\n  s:\n    - {a: 1}\n    - {b: 1}", 5, "same names"),
        ("stmt: a\nthreads: 0", 2, "whole numbers"),
        ("stmt: a\nvariants: {b: b}", 1, "not both"),
        ("variants:\n  a: {stmt: f(x, y)}", 2, "a comma cut the code"),
        ("stmt: a\nfiles: [gone.py]", 2, "gone.py is not a file"),
        ("stmt: a\nformat: 2", 2, "Upgrade"),
        ("stmt: a\n---\nstmt: b", 3, "second YAML document"),
        ("stmt: a\naxes:\n  a: [x,\xa0y]", 3, "no-break space"),
        ("name:\xa0A\nstmt: a", 1, "no-break space"),
        ("```yaml\nstmt: a\n```", 1, "code fence"),
        ("name: nothing", 1, "nothing to time"),
        (b"stmt: a\nname: caf\xe9", 2, "Save the file as UTF-8"),
    ],
)
def test_a_mistake_gets_its_file_line_and_cause(tmp_path, text, line, words):
    message = refusal(tmp_path, text)
    assert f"m.yaml:{line}: " in message
    assert words in message


@pytest.mark.parametrize(
    ("template", "code"),
    [
        ("setup: CALL\nstmt: CALL\ncheck: CALL\noutput: CALL\nfiles: helper.py", 0),
        ('variants:\n  a: {stmt: a, when: "CALL"}', 2),
        ("stmt: a\nname: !!python/object/apply:os.mkdir [ran]", 2),
        ("stmt: a\naxes: {a: [1]}\nlabel: '{a.__class__}'", 2),
    ],
)
def test_listing_runs_none_of_a_matrix(tmp_path, template, code):
    call = "open('ran', 'w')"
    (tmp_path / "helper.py").write_text(call)
    (tmp_path / "m.yaml").write_text(template.replace("CALL", call))
    runner_here("matrix", "m.yaml", code=code)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("stmt: a\n" + "#" * (1 << 20), "1 MiB"),
        ("stmt: a\naxes:\n  a: " + "[" * 5000 + "]" * 5000, "32 levels"),
        ("x-0: &a0 [1]\n" + "".join(f"x-{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 25)), "aliases"),
        ("stmt: a\naxes:\n" + "".join(f"  a{n}: {list(range(10))}\n" for n in range(30)), "100,000 cases"),
    ],
    ids=["size", "nesting", "aliases", "cases"],
)
def test_a_limit_is_refused_before_anything_is_expanded(tmp_path, text, words):
    started = time.process_time()
    assert words in refusal(tmp_path, text)
    assert time.process_time() - started < 5  # expanding any of the last three would never end
