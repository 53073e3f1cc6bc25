"""What a reviewer asks next: what was timed, where the cliff is, and how fast in absolute terms."""

import json
import re
import shlex

import pytest
from markdown_it import MarkdownIt

from runner import load_run
from runner.analysis.compare import compare
from runner.analysis.repeat import repeat_command
from runner.analysis.timed_code import timed_code
from runner.cases.expand import Surroundings, load_matrices
from runner.model.experiment import Options
from runner.report import markdown, terminal
from runner.workflows.comment import MAX_COMMENT_CHARACTERS, comment_body
from support.command import report_of, runner_here, write
from support.simulation import RESIZE, experiment_of, simulate, simulated_run

OWN = """\
axes: {n: [1, 2]}
files: [helper.py]
env: {HF_TOKEN: abcdefgh12345}
setup: |
  from helper import f  # ``` in a comment
  token = torch.ones(n)
stmt: f(token)
"""


def twice_as_fast(case, cell):
    return 1e-4 / 2**cell.build


def comparison_of(truth=twice_as_fast, publish_sources=False, **sources):
    options = Options(publish_sources=publish_sources)
    experiment = experiment_of("stmt: f()", options=options).replace(matrices=load_matrices(sources, options))
    return compare(experiment, simulate(experiment, truth)[0])


def fences(text):
    return [(token.info, token.content) for token in MarkdownIt().parse(text) if token.type == "fence"]


def test_a_run_can_be_repeated_from_its_comment_alone(tmp_path, monkeypatch):
    write(tmp_path / "bench/own.yaml", OWN)
    write(tmp_path / "bench/helper.py", "def f(x):\n    return x + 1\n")
    body = comment_body(comparison_of(matrix=["bench/own.yaml"], publish_sources=True))
    assert "abcdefgh12345" not in body
    statement, *files, (_, command) = (block for block in fences(body) if block[0])
    assert statement == ("python", "f(token)\n")
    for name, (_, content) in zip(re.findall(r"Save this as `(.*)`:", body), files, strict=True):
        write(tmp_path / "elsewhere" / name, content)
    monkeypatch.chdir(tmp_path / "elsewhere")
    (matrix,) = load_matrices({"matrix": shlex.split(command)[-1:]}, Options())
    assert (matrix.text, matrix.files) == (
        OWN.replace("abcdefgh12345", "'***'"),
        {"helper.py": b"def f(x):\n    return x + 1\n"},
    )


def test_files_of_one_name_are_kept_apart(tmp_path):
    texts = ["stmt: f()\n", "stmt: g()\n"]
    paths = [str(write(tmp_path / folder / "bench.yaml", text)) for folder, text in zip("ab", texts, strict=True)]
    body = comment_body(comparison_of(matrix=paths, publish_sources=True))
    *_, first, second, command = (content for language, content in fences(body) if language)
    names = re.findall(r"Save this as `(.*)`:", body)
    assert (names, [first, second]) == (["bench.yaml", "2/bench.yaml"], texts)
    assert command.endswith("--matrix bench.yaml --matrix 2/bench.yaml\n")


def test_a_script_is_saved_where_the_command_looks_for_it(tmp_path):
    write(tmp_path / "bench/own.py", "import timeit, helper\ntimeit.timeit(helper.f)\n")
    write(tmp_path / "bench/helper.py", "def f(): pass\n")
    arguments = ("--token", "abc", "--db-password=def", "--pad-token", "0")
    matrices = load_matrices({"script": ["bench/own.py"]}, Options(), Surroundings(Options(), arguments=arguments))
    matrices = [matrices[0].replace(cases=experiment_of("stmt: f()").matrices[0].cases)]
    experiment = experiment_of("stmt: f()", python="3.11").replace(matrices=matrices)
    assert [*timed_code(experiment)[0].files] == ["bench/own.py", "bench/helper.py"]
    command = repeat_command(experiment)
    assert command.endswith("bench/own.py --python 3.11 -- --token '***' '--db-password=***' --pad-token 0")


@pytest.mark.parametrize(
    ("code", "secret"),
    [
        ("f(token='{}')", "abcdefgh12345"),
        ('f(password="{}")', "hunter2"),
        ("login('{}')", "hf_" + "QWkdUeRtYzPlMnBvCx" + "AsDfGhJkLoIuYtRe"),
        ("os.environ.setdefault('API_KEY', '{}')", "0123456789abcdef"),
    ],
)
def test_a_secret_is_masked_everywhere_in_the_comment(code, secret):
    line = code.format(secret)
    body = comment_body(comparison_of(lambda case, cell: f"ValueError: no (line 1: {line})", setup=line, stmt=line))
    assert (secret in body, "`***` stands for" in body) == (False, True)


@pytest.mark.parametrize(
    "line",
    [
        'tokenizer = "bert-base-uncased"',
        'token_dtype = "bfloat16"',
        'f(pad_token="<|endoftext|>", names=["token", "embedding"])',
        'path = f"{src}/{dst}/out"',
        "hf_model_with_a_very_long_name = 1",
    ],
)
def test_ordinary_code_is_shown_as_it_is(line):
    body = comment_body(comparison_of(setup=line, stmt="f()"))
    assert (("python", line + "\n") in fences(body), "`***` stands for" in body) == (True, False)


@pytest.mark.parametrize("form", ["md", "html", "text", "json"])
def test_every_report_has_the_statement_and_the_setup(tmp_path, form):
    simulated_run(tmp_path / "run", "setup: x = made_here()\nstmt: timed_here(x)", twice_as_fast)
    text = runner_here("report", "run", "--format", form).out
    assert ("x = made_here()" in text, "timed_here(x)" in text) == (True, True)


def test_a_shipped_matrix_needs_no_file_and_a_long_one_is_never_shown_in_part(tmp_path):
    shipped = markdown.render(comparison_of(matrix=["grid_sampler"], publish_sources=True))
    assert ("Save this as" in shipped, "grid_sample(" in shipped) == (False, True)
    write(tmp_path / "long.yaml", "setup: x = 1\nstmt: f(x)\n" + "# padding\n" * 8000)
    body = comment_body(comparison := comparison_of(matrix=["long.yaml"], publish_sources=True))
    assert ("# padding" in body, len(body) < MAX_COMMENT_CHARACTERS) == (False, True)
    assert all(words in body for words in ("too long: `long.yaml`", "x = 1", "f(x)"))
    assert markdown.render(comparison).count("# padding") == 8000


def test_the_grid_has_each_row_in_its_place(resize_run):
    text = (resize_run / "speedup.md").read_text()
    grid = re.search(r"(?s)\| `layout` \|.*?\n\n", text)[0].strip().splitlines()
    header, _, gains, same, *losses = ([cell.strip(" `") for cell in line.split("|")[1:-1]] for line in grid)
    assert header == ["layout", "channels", *(f"size={2**power}" for power in range(5, 11))]
    assert (gains[:2], same) == (["last", "3"], ["last", "4", *"======"])
    assert [float(cell.removeprefix("▲ ")) for cell in gains[2:]] == pytest.approx([2, 3, 4, 5, 6, 7], rel=0.03)
    assert [[cell[:5] for cell in line] for line in losses] == [["first", own, *["▼ **0"] * 6] for own in "34"]


def test_the_grid_names_the_axis_that_goes_across(tmp_path):
    text = "axes: {src: [float32, float64], dst: [float32, float64]}\nstmt: f()"
    folder = simulated_run(tmp_path / "run", text, twice_as_fast)
    assert "| `dst` | `src=float32` | `src=float64` |" in (folder.path / "speedup.md").read_text()


@pytest.mark.parametrize("axes", ["{n: [1, 2, 3, 4]}", f"{{a: {[*range(9)]}, b: {[*range(9)]}}}"])
def test_there_is_no_grid_where_the_axes_allow_none(tmp_path, axes):
    folder = simulated_run(tmp_path / "run", f"axes: {axes}\nstmt: f()", twice_as_fast)
    assert "Each cell is" not in (folder.path / "speedup.md").read_text()


RATES = """
axes: {shape: [[1000, 500]], dtype: [float32, torch.bfloat16]}
bytes: (0 or 2) * prod(shape) * itemsize(dtype)
variants:
  copy: f()
  square: {stmt: g(), bytes: , flops: "shape[0] ** 2 if dtype == 'float32' else 5e5"}
"""


def test_bytes_and_flops_give_rates(tmp_path):
    folder = simulated_run(tmp_path / "run", RATES, twice_as_fast)
    found = [
        (row.base_gb_per_second, row.head_gb_per_second, row.head_gflop_per_second) for row in load_run("run").rows
    ]
    expected = [(40, 80, None), (None, None, 20), (20, 40, None), (None, None, 10)]
    assert found == [tuple(rate and pytest.approx(rate, rel=0.03) for rate in own) for own in expected]
    for row in report_of("run")["rows"][::2]:
        assert row["head_gb_per_second"] / row["base_gb_per_second"] == pytest.approx(row["speedup"])
    assert re.search(r"\| GB/s \| GFLOP/s \|", (folder.path / "speedup.md").read_text())
    assert re.search(r"GB/s: [34]\d\.\d → [78]\d\.\d", runner_here("resume", "run").out)


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("m * 4", "unknown name 'm'"),
        ("n - 5", "0 or more"),
        ("dtype", "must give a number"),
        ("n * dtype", "needs numbers"),
        ("prod([dtype, 10 ** 9])", "needs numbers"),
        ("itemsize(n)", "is not a dtype"),
        ("9 ** 9 ** 9", "too large"),
        ("n.bit_length()", "cannot hold"),
    ],
)
def test_a_wrong_amount_is_refused_with_its_line(tmp_path, expression, words):
    text = f"axes: {{n: [1], dtype: [uint8]}}\nstmt: f()\nbytes: {json.dumps(expression)}"
    error = runner_here("matrix", write(tmp_path / "m.yaml", text), code=2).err
    assert ("m.yaml:3" in error, words in error) == (True, True), error


def test_the_terminal_keeps_the_words_that_tell_a_shown_row_from_a_hidden_one(tmp_path):
    text = RESIZE.replace('"{channels}', '"a_word_that_all_the_labels_have and_one_more {channels}')
    text = text.replace("32, ", "8, 16, 32, ")
    simulated_run(
        tmp_path / "run", text, lambda case, cell: 1e-4 * 2 ** (cell.build * (case.values["layout"] == "first"))
    )
    lines = runner_here("resume", "run").out.splitlines()
    assert [line.split()[1] for line in lines if line.endswith(" slower") and "×" in line] == ["first"] * 8
    assert "Every label also has: a_word_that_all_the_labels_have and_one_more" in lines


def test_the_terminal_cuts_no_label_and_shows_the_compile_time():
    label = " ".join(f"word{number}" for number in range(30))
    experiment = experiment_of(f"label: {label}\nstmt: f()")
    samples, _ = simulate(experiment, lambda case, cell: 1e-4)
    probes = samples[experiment.cases[0]].probes
    probes |= {cell: own.model_copy(update={"compile_seconds": 1.0 + cell.build}) for cell, own in probes.items()}
    text = terminal.render(compare(experiment, samples))
    assert (label in " ".join(text.split()), "Compile time: 1.00 s → 2.00 s" in text) == (True, True)


def test_no_name_is_doubled_with_several_matrices(tmp_path):
    write(tmp_path / "add.yaml", "stmt: f()")
    write(tmp_path / "mul.yaml", "axes: {n: [1]}\nstmt: g()")
    comparison = comparison_of(matrix=["add.yaml", "mul.yaml"])
    assert [line.split("  ")[0] for line in terminal.render(comparison).splitlines()[1:3]] == ["add", "mul: n=1"]
    assert "add: add" not in markdown.render(comparison)


def test_a_failure_points_to_its_log(tmp_path):
    simulated_run(tmp_path / "run", "stmt: f()", lambda case, cell: "crashed" if cell.build else 1e-4)
    for form in ("md", "html", "text"):
        assert "(see logs/head-worker.log)" in runner_here("report", "run", "--format", form).out
