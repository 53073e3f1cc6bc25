"""What a released version stored must open in every later one. Never rewrite these samples; add new ones."""

import json
import operator
import re
import shutil

import pytest

from runner import load_run
from runner.analysis.samples import Samples
from runner.store import journal, pickles
from runner.store.folder import RunFolder
from runner.store.pins import read_pins
from runner.workflows.bisect.state import read_bisection
from support.command import DATA, report_of, runner_here, write
from support.simulation import simulate, simulated_run, without_stretches

SAMPLES = DATA / "format-1"


@pytest.mark.parametrize(
    ("sample", "code"),
    [
        ("format-1/run", 0),
        ("format-1/finished-shard", 0),
        ("format-1/patched", 0),
        ("format-2/run", 4),
        ("format-4/script", 0),
        ("format-4/objects", 0),
        ("format-4/search", 0),
        ("format-5/run", 0),
        ("format-5/public", 0),
    ],
)
def test_a_run_gives_the_report_that_it_gave_then(tmp_path, sample, code):
    shutil.copytree(DATA / sample, tmp_path / "run")
    assert "damaged" not in runner_here("resume", "run", code=code).err
    then, now = report_of(DATA / sample), report_of("run")
    # Since then, a report names neither idle packages nor the commit that the runner has made of a change.
    then["warnings"] = [re.sub(r", cmake .* more", "", warning) for warning in then["warnings"]]
    for build in then["builds"]:
        if build["commit"] and f"change-{build['commit'][:12]}.patch" in then["command"]:
            build["commit"] = None
    assert (now["command"], now["warnings"], bool(then["rows"])) == (then["command"], then["warnings"], True)
    assert set(then) <= set(now)
    for name in ("builds", "rows", "variant_rows"):
        for old, new in zip(then[name], now[name], strict=True):
            for field, value in old.items():
                assert new[field] == (pytest.approx(value) if isinstance(value, float) else value), field


def test_its_pickles_hold_every_block():
    lines = map(json.loads, (SAMPLES / "run/samples.jsonl").read_text().splitlines())
    blocks = [entry for line in lines if line["type"] == "visit" for entry in line["blocks"] if entry["cell"][0] == 1]
    measurements = pickles.load(SAMPLES / "run/head.pkl").measurements
    assert sum(len(m.seconds) for m in measurements) == sum(len(entry["nanoseconds"]) for entry in blocks) > 0


def test_a_matrix_with_every_key_gives_the_cases_that_it_gave_then():
    listed = json.loads(runner_here("matrix", SAMPLES / "matrix.yaml", "--json").out)
    rows = [row for row in report_of(SAMPLES / "run")["rows"] if row["variant"] == "pad"]
    assert [(case["label"], case["case"]) for case in listed] == [(row["label"], row["case"]) for row in rows]


@pytest.mark.parametrize("version", [1, 2])
def test_pins_and_a_bisection_open(version):
    pins = read_pins(DATA / f"format-{version}/pins.json")
    assert [(b.recipe.torch, b.is_trusted) for b in pins.builds] == [("torch==2.0.1", True), ("torch==2.1.0", True)]
    state = read_bisection(DATA / f"format-{version}")
    assert ("2.1.0", "bad") in [(step.build, step.finding) for step in state.steps]
    assert len(state.template.cases) == 1


def test_a_withheld_value_is_found_again_by_its_stored_reference(monkeypatch):
    monkeypatch.setenv("TORCH_AB_WITHHELD_KEY", "the key of the samples")
    monkeypatch.setenv("ANY_NAME", "vermilion")
    folder = RunFolder.open(DATA / "format-5/run")
    folder.restore()
    for builds in (folder.experiment.builds, read_pins(DATA / "format-5/pins.json").builds):
        assert builds[1].env == {"WORD": "vermilion"}


def test_pins_with_a_library_open():
    builds = read_pins(DATA / "format-4/pins.json").builds
    assert [[library.label for library in build.libraries] for build in builds] == [["mylib@1.0"]] * 2


def test_an_interrupted_run_of_format_1_is_resumed_and_merged_with_a_finished_one(tmp_path):
    for name in ("finished-shard", "interrupted-shard"):
        shutil.copytree(SAMPLES / name, tmp_path / name)
    assert (
        "Shard 2 did not finish" in runner_here("merge", "finished-shard", "interrupted-shard", "--out=all", code=2).err
    )
    folder = RunFolder.open(tmp_path / "interrupted-shard")
    before, then = folder.journal.read_bytes(), report_of(SAMPLES / "interrupted-shard")["rows"]
    folder.update()
    with journal.appending(folder.journal) as store, without_stretches():
        simulate(folder.experiment, lambda case, cell: 1e-5, samples=Samples(folder.records(), store))
    assert folder.journal.read_bytes().startswith(before)
    runner_here("merge", "finished-shard", "interrupted-shard", "--out=all")
    rows = {(row["label"], row["variant"]): row for row in report_of("all")["rows"]}
    finished = report_of(SAMPLES / "finished-shard")["rows"]
    assert len(rows) == len(then) + len(finished)
    for old in (*then, *finished):
        new = rows[old["label"], old["variant"]]
        assert (new["case"], new["samples"][: len(old["samples"])]) == (old["case"], old["samples"])
        assert (len(new["samples"]) > len(old["samples"]) > 0) == (old in then)


def test_the_migration_keeps_every_field_of_run_json(tmp_path):
    def is_within(old, new):
        if isinstance(old, dict):
            return all(name in new and is_within(value, new[name]) for name, value in old.items())
        return all(is_within(*pair) for pair in zip(old, new, strict=True)) if isinstance(old, list) else old == new

    for sample in ("run", "patched"):
        RunFolder.open(shutil.copytree(SAMPLES / sample, tmp_path / sample)).update()
        old, new = (json.loads((place / sample / "run.json").read_text()) for place in (SAMPLES, tmp_path))
        assert (old.pop("format"), new["format"], is_within(old, new)) == (1, 2, True)


def test_format_2_depends_neither_on_the_matrixs_text_nor_on_the_order_of_its_cases(tmp_path):
    folder = shutil.copytree(DATA / "format-2/run", tmp_path / "run")
    stored = json.loads((folder / "run.json").read_text())
    for matrix in stored["matrices"]:
        matrix.update(text="{ not YAML", cases=matrix["cases"][::-1])
    (folder / "run.json").write_text(json.dumps(stored))
    by_id = operator.attrgetter("case_id", "variant")
    assert sorted(load_run(folder).rows, key=by_id) == sorted(load_run(DATA / "format-2/run").rows, key=by_id)


def test_values_that_json_lacks_are_stored_as_strict_json_and_come_back(tmp_path):
    text = "axes: {p: [.inf, -.inf, .nan, inf, 1.0, 1, true, [.inf]]}\ntolerance: {atol: .inf}\nstmt: f()"
    written = simulated_run(tmp_path / "run", text, lambda case, cell: 1e-4)
    json.loads((tmp_path / "run/run.json").read_text(), parse_constant=pytest.fail)
    assert repr(RunFolder.open(tmp_path / "run").experiment.matrices[0].model_dump()) == repr(
        written.experiment.matrices[0].model_dump()
    )


@pytest.mark.parametrize(
    ("condition", "listed"),
    [("(n or 1) == 1", [None, 4, 1]), ("(n and 2) == 2", []), ("n == 4 or not n", [None, 4]), ("n in (4, 5)", [4])],
)
def test_a_condition_keeps_the_meaning_by_which_format_1_counted_its_cases(tmp_path, condition, listed):
    text = f"axes: {{n: [null, 4, 1]}}\nvariants: {{a: {{stmt: a, when: '{condition}'}}, b: b}}"
    cases = json.loads(runner_here("matrix", write(tmp_path / "m.yaml", text), "--json").out)
    assert [case["case"]["n"] for case in cases if "a" in case["variants"]] == listed


@pytest.mark.parametrize(
    ("sample", "damage", "words"),
    [
        ("format-2/run", lambda run: run["matrices"][0]["cases"].pop(), "a case that run.json does not list"),
        ("format-1/run", lambda run: run["options"].update(only=["dtype=uint8"]), "a case that run.json does not list"),
        ("format-1/run", lambda run: run["matrices"][0].update(given="", text="a: ["), "not valid YAML"),
        ("format-2/run", lambda run: run.update(matrices=[]), "is damaged"),
        ("format-2/run", lambda run: run.update(builds=[]), "is damaged"),
        ("format-2/run", lambda run: run.update(shard={"index": 1, "count": 0}), "is damaged"),
    ],
)
def test_a_damaged_run_is_refused_and_never_passes_with_fewer_rows(tmp_path, sample, damage, words):
    file = shutil.copytree(DATA / sample, tmp_path / "run") / "run.json"
    damage(stored := json.loads(file.read_text()))
    file.write_text(json.dumps(stored))
    assert words in runner_here("report", "run", code=2).err
