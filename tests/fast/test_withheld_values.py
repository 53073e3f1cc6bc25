"""A withheld value is in no stored file, and yet no command goes on without it or with another."""

import base64
import json
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from runner.environments.log import build_log
from runner.model.build import Change, Checkout, Recipe, Source
from runner.model.echoes import Echoes
from runner.model.experiment import Shard, SlurmRequest
from runner.store.folder import RunFolder
from runner.store.pins import read_pins
from runner.workflows.bisect.state import dump_bisection, read_bisection
from support.command import DATA, UNTIMED, report_of, runner_for_one_round, runner_here, write
from support.private import contents_of, leaks
from support.simulation import experiment_of, release, simulated_run

SPEC = f"python:{sys.executable}"
KEY = "a key that all machines share"
MATRIX = "axes: {n: [1, 2]}\nstmt: f(n)\n"
SCRIPT = """
import os, sys, timeit, torch
assert (os.environ["WORD"][::-1], sys.argv[2][::-1]) == ("noilimrev", "enilotto")
for user in (sys.argv[2], "guest"):
    timeit.timeit(lambda: torch.work() if "HEAD" not in os.environ else len(user))
"""


@pytest.fixture
def move_to(tmp_path, monkeypatch):
    """Another machine has another state folder."""

    def move(machine):
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / machine))

    move("first")
    return move


@pytest.fixture
def sides(miniature):
    return "--base", SPEC, "--head", SPEC, f"--env=PYTHONPATH={miniature['PYTHONPATH']}", "--env=WORD=vermilion"


def shard(index, value="vermilion", text=MATRIX):
    builds = [release("2.0.1"), release("2.1.0", env={"WORD": value})]
    path = Path(f"shard{index}")
    return simulated_run(path, text, lambda case, cell: 1e-4, builds=builds, shard=Shard(index=index, count=2)).path


def exported(run):
    runner_here("export", run, f"--out={run}-public")
    return f"{run}-public"


def test_a_run_is_resumed_and_repeated_with_its_values_and_never_without(
    sides, move_to, tmp_path, monkeypatch, miniature
):
    script = "--script", write(tmp_path / "bench.py", SCRIPT), "--head-env=HEAD=1", UNTIMED
    runner_here("ab", *sides, *script, "--out=run", "--", "--user", "ottoline", code=4)
    stored = json.loads(Path("run/run.json").read_text())
    assert stored["format"] == 5 and stored["matrices"][0]["cases"][0]["timing"]["key"].startswith("<withheld:")
    (kept,) = (path for path in tmp_path.glob("first/*/withheld/*") if path.read_text() == "vermilion")
    assert stat.S_IMODE(kept.stat().st_mode) == 0o600

    kept.write_text("damaged")
    monkeypatch.setenv("WORD", "another")
    assert "The value of the variable WORD was withheld" in runner_here("resume", "run", "--budget=1", code=2).err
    monkeypatch.setenv("MY_SECRET", "vermilion")
    runner_for_one_round("resume", "run", "--budget=60", code=4)
    shown = runner_here("resume", "run", code=4).out
    assert ("user=ottoline" in shown, "<withheld" in shown) == (True, False)
    assert "ottoline" not in runner_here("repro", "run", "--only=user=ottoline").out
    assert [(row["error"], row["rounds"] > 0) for row in report_of("run")["rows"]] == [(None, True)] * 2
    assert leaks(contents_of("run"), ["vermilion", "ottoline"]) == set()

    repro = write(tmp_path / "repro.py", runner_here("repro", "run", "--only=user=guest").out)
    env = {**miniature, "WORD": "vermilion"}
    assert subprocess.run([sys.executable, repro], env=env, capture_output=True, check=False).returncode
    assert b"us per call" in subprocess.check_output([sys.executable, repro, "ottoline"], env=env)


def test_pins_hold_no_value_and_another_machine_needs_the_key_and_the_same_value(move_to, monkeypatch, upstream):
    upstream.release("2.8.0")
    monkeypatch.setenv("TORCH_AB_WITHHELD_KEY", KEY)
    pins = runner_here("pin", "--base=2.8.0", "--head=2.8.0", "--stmt=1", "--head-env=DOOR=48213", "--env=N=4").out
    assert leaks({"pins": pins}, ["48213", KEY]) == set() and json.loads(pins)["format"] == 4
    path, shard_command = write(Path("pins.json"), pins), ("ab", "--pins=pins.json", "--stmt=1", "--backend=local")
    assert read_pins(path).builds[1].env == {"N": "4", "DOOR": "48213"}
    move_to("second")
    monkeypatch.setenv("DOOR", "48214")
    assert "the variable DOOR was withheld" in runner_here(*shard_command, code=2).err
    monkeypatch.setenv("DOOR", "48213")
    assert read_pins(path).builds[1].env == {"N": "4", "DOOR": "48213"}
    monkeypatch.delenv("TORCH_AB_WITHHELD_KEY")
    assert "Set TORCH_AB_WITHHELD_KEY" in runner_here(*shard_command, code=2).err
    monkeypatch.setenv("TORCH_AB_WITHHELD_KEY", "1234")
    assert "short enough to be guessed" in runner_here(*shard_command, code=2).err


@pytest.mark.parametrize("forms", [(str, str), (exported, exported), (str, exported)], ids=["own", "public", "mixed"])
@pytest.mark.parametrize(
    ("key", "value", "complaint"),
    [(KEY, "vermilion", ""), (KEY, "cerulean", "their withheld values differ"), ("", "vermilion", "different keys")],
)
def test_shards_merge_only_if_their_values_are_known_to_be_equal(move_to, monkeypatch, forms, key, value, complaint):
    monkeypatch.setenv("TORCH_AB_WITHHELD_KEY", key)
    first = forms[0](shard(1))
    move_to("second")
    second = forms[1](shard(2, value))
    move_to("third")
    assert complaint in runner_here("merge", first, second, "--out=all", code=2 if complaint else 0).err
    if not complaint:
        assert len(report_of("all")["rows"]) == 2 and "WORD=***" in report_of("all")["command"]
        assert leaks(contents_of("all"), [value]) == set()


@pytest.mark.parametrize(
    ("machine", "data", "code", "words"),
    [
        ("first", b"1234", 0, "Reports"),
        ("first", b"4321", 2, "the files of test.yaml differ"),
        ("second", b"1234", 0, "compared only by their sizes"),
        ("second", b"12345", 2, "their matrices differ"),
    ],
)
def test_public_shards_are_compared_by_their_data_too(move_to, machine, data, code, words):
    uploads = []
    for index, content in ((1, b"1234"), (2, data)):
        folder = RunFolder.open(shard(index, "1"))
        files = {"pin.txt": base64.b64encode(content).decode()}
        folder.update(matrices=[folder.experiment.matrices[0].replace(files_base64=files)])
        uploads.append(exported(folder.path))
        move_to(machine)
    assert words in runner_here("merge", *uploads, "--out=all", code=code).err


@pytest.mark.parametrize("with_sources", [False, True])
def test_a_matrixs_variables_stay_with_its_source_and_are_never_published(with_sources):
    text = """# mulberry
env:
  ONE: &word fig7
  TWO: "dam\\x73on"
  THREE: >
    greengage
  FOUR: *word
  ATEN_CPU_CAPABILITY: avx2
variants: {timed: {stmt: f()}, other: {stmt: bilberry(), optional: true}}
"""
    options = experiment_of(text).options.replace(publish_sources=with_sources)
    run = simulated_run(Path("run"), text, lambda case, cell: 1e-4, options=options).path
    assert RunFolder.open(run).experiment.matrices[0].env["TWO"] == "damson"
    found = leaks(contents_of(exported(run)), ["mulberry", "bilberry", "fig7", "damson", "x73on", "greengage"])
    assert {value for value, _ in found} == ({"mulberry", "bilberry"} if with_sources else set())
    if with_sources:
        shown = RunFolder.open(Path("run-public")).experiment.matrices[0].text
        assert "avx2" in shown and runner_here("matrix", write(Path("shown.yaml"), shown)).out


def test_flags_and_slurms_options_are_withheld_and_all_else_comes_back_as_it_was():
    flags = {"USE_CUDA": "0", "CFLAGS": "-O2", "LICENCE": "elderflower"}
    recipe = Recipe(python="3.11", torch=Source(project="torch", repository="r", commit="c" * 40, flags=flags))
    checkout, left_out = Checkout(branch="faster", commit="d" * 40, is_edited=True), {"a.cu": "for another device"}
    build = release("2.1.0", recipe=recipe, checkout=checkout, left_out=left_out)
    slurm = SlurmRequest(shards=2, parameters={"time": "30", "export": "ALL,WORD=vermilion"})
    experiment = experiment_of(MATRIX, builds=[build], build_env=flags, slurm=slurm)
    folder = RunFolder.open(RunFolder.create(Path("run"), experiment).path)
    state = read_bisection(DATA / "format-2").replace(template=experiment)
    assert leaks({**contents_of("run"), "bisection": dump_bisection(state)}, ["elderflower", "vermilion"]) == set()
    folder.restore()
    assert folder.experiment.model_dump() == experiment.model_dump()
    with build_log(Path("log"), "Compiling", "torch", "local", flags=flags) as log:
        log.write("cc -O2 -DLICENCE=elder")
        log.write("flower a.c\n")
    assert Path("log").read_text() == "cc -O2 -DLICENCE=*** a.c\n"


def test_an_uploaded_diff_has_only_source_files_and_not_the_checkouts_path():
    parts = {"aten/src/ATen/native/New.cpp": "SECONDS = 1", "torch/rows.csv": "vermilion", "bench.py": "ottoline"}
    header = "diff --git a/{0} b/{0}\nnew file mode 100644\n--- /dev/null\n+++ b/{0}\n@@ -0,0 +1 @@\n+{1}\n"
    diff = "".join(header.format(*part) for part in parts.items())
    change = Change(parent="a" * 40, commit="b" * 40, diff_base64=base64.b64encode(diff.encode()).decode())
    recipe = Recipe(python="3.11", torch=Source(project="torch", repository="/home/ada/pytorch", commit="b" * 40))
    builds = [release("2.0.1"), release("2.1.0", change=change).replace(recipe=recipe)]
    upload = contents_of(exported(simulated_run(Path("run"), MATRIX, lambda case, cell: 1e-4, builds=builds).path))
    assert {value for value, _ in leaks(upload, [*parts.values(), "/home/ada"])} == {"SECONDS = 1"}
    assert b"SECONDS = 1" in upload[change.file_name]


def test_a_damaged_line_keeps_an_exported_run_partial(resize_run):
    journal = shutil.copytree(resize_run, "run") + "/samples.jsonl"
    lines = Path(journal).read_text().splitlines(keepends=True)
    Path(journal).write_text("".join([*lines[:3], "\n", "vermilion\n", *lines[3:]]))
    upload = exported("run")
    assert report_of(upload)["partial"] and "Line 5 of samples.jsonl is damaged" in report_of(upload)["warnings"][0]
    assert leaks(contents_of(upload), ["vermilion"]) == set()


def test_a_profile_has_the_values_and_stores_none(sides):
    code = "--setup=import os; word = os.environ['WORD']; print(word)", "--stmt=int(word)"
    assert "with base 10: '***'" in runner_here("profile", *sides, *code, "--profiler=cprofile", "--out=out").out
    assert leaks(contents_of("out"), ["vermilion"]) == set()


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("ada, adam and canada", "***, adam and canada"),
        ("cut: a long and winding se… or a long and win", "cut: ***… or ***"),
        ("a%20long%20and%20winding%20sentence", "***"),
        ("red or 32", "*** or 32"),
    ],
)
def test_a_repeated_value_is_masked_also_in_part(text, masked):
    assert Echoes(["ada", "a long and winding sentence", "red,32"]).masked(text) == masked
