import contextlib
import json
import os
import pickle
import re
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.errors import InputError
from runner.model.measurements import Measurement, Results
from runner.store import pickles
from runner.store.pickle_data import load_plain
from support.command import DATA, runner_here

LEGACY = DATA / "legacy-pickles"
FILES = LEGACY / "pr.pkl", LEGACY / "nightly.pkl"
COLUMNS = ("--col1", "torch (2.1.0+cu121) PR", "--col2", "torch (2.0.1+cu117) nightly")


def table_of(text):
    lines = [[cell.strip() for cell in line.split("|")] for line in text.splitlines() if "  |  " in line]
    return lines[0], {line[0]: line[1:] for line in lines[1:]}


def test_the_older_pickles_give_every_figure_of_their_table():
    expected_text = (LEGACY / "expected-speedup.txt").read_text()
    text = runner_here("report", *FILES, *COLUMNS, "--description", "Speed-up: PR vs nightly").out
    (expected_header, expected), (header, found) = table_of(expected_text), table_of(text)
    assert (header, list(found)) == (expected_header, list(expected))
    for label, cells in expected.items():
        assert found[label][:-1] == cells[:-1]
        ratio, spread = re.fullmatch(r"(\S+) \(\+-(\S+)\)", found[label][-1]).groups()
        assert (ratio, float(spread) > 0) == (cells[-1].split()[0], True)
    assert text.split("[--")[0].split() == expected_text.split("[--")[0].split()


def test_the_obvious_columns_need_no_flags_and_get_no_verdict():
    report = json.loads(runner_here("report", *FILES, "--format=json").out)
    assert report["rows"][0]["speedup"] == pytest.approx(2.290, abs=5e-4)
    assert {(row["verdict"], row["low"]) for row in report["rows"]} == {(None, None)}
    assert "unpaired" in runner_here("report", *FILES, "--format=md").out


def test_a_wrong_column_gets_the_real_ones():
    message = runner_here("report", *FILES, "--col1", "PR", "--col2", "nightly", code=2).err
    assert COLUMNS[1] in message
    assert COLUMNS[3] in message


def test_an_existing_output_is_kept_unless_forced(tmp_path):
    (tmp_path / "out.txt").write_text("mine")
    assert "--force" in runner_here("report", *FILES, "--output=out.txt", code=2).err
    assert (tmp_path / "out.txt").read_text() == "mine"
    runner_here("report", *FILES, "--output=out.txt", "--force")
    assert (tmp_path / "out.txt").read_text().startswith("Description:")


def test_tables_and_thread_counts_are_paired_apart_even_under_one_column_name(tmp_path):
    places = [(table, threads) for table in ("Add", "Pad") for threads in (1, 4)]
    for name, order, factor in (("head", 1, lambda n: 1), ("base", -1, lambda n: n + 2)):
        found = [Measurement(table, "row", "torch", t, [factor(n) * (n + 1.0)]) for n, (table, t) in enumerate(places)]
        (tmp_path / f"{name}.pkl").write_bytes(pickles.dump(Results("2.1.0", "", 1, None, found[::order])))
    rows = json.loads(runner_here("report", "head.pkl", "base.pkl", "--format=json").out)["rows"]
    assert {(row["matrix"], row["threads"]): row["speedup"] for row in rows} == dict(
        zip(places, (2, 3, 4, 5), strict=True)
    )


def write_pickle(name, *measurements):
    Path(f"{name}.pkl").write_bytes(pickles.dump(Results("2.1.0", "", 1, None, list(measurements))))


def compared(*words):
    rows = json.loads(runner_here("report", "head.pkl", "base.pkl", "--format=json", *words).out)["rows"]
    return {(row["label"], row["variant"].removesuffix(" [head]")): row["speedup"] for row in rows}


@pytest.mark.parametrize("base_env", ["master", ""])
def test_pickles_that_name_the_build_in_env_as_torchs_example_does_are_paired(base_env):
    places = [(row, f"size: {size}") for row in ("add", "add (extra +0)") for size in (1, 10)]
    write_pickle("head", *(Measurement("add", *place, 1, [1.0], env="my_branch") for place in places))
    write_pickle("base", *(Measurement("add", *place, 1, [n + 2.0], env=base_env) for n, place in enumerate(places)))
    assert compared() == dict(zip(places, (2, 3, 4, 5), strict=True))
    for form in ("text", "md", "html", "csv"):
        assert "5.0" in runner_here("report", "head.pkl", "base.pkl", f"--format={form}").out
    chosen = runner_here("report", "head.pkl", "base.pkl", "--col1=size: 1", "--col2=size: 1").out
    assert "size: 10 [head]" in chosen  # and not pooled with the base's


def test_an_env_that_tells_rows_apart_still_does():
    write_pickle("head", *(Measurement("t", "add", "c", 1, [1.0], env=env) for env in ("cpu", "cuda", "xpu")))
    write_pickle("base", *(Measurement("t", "add", "c", 1, [s], env=env) for env, s in (("cuda", 3.0), ("cpu", 2.0))))
    assert compared() == {("add (cpu)", "c"): 2, ("add (cuda)", "c"): 3, ("add (xpu)", "c"): None}


def test_two_columns_of_each_build_are_compared_within_that_build():
    for name, seconds in (("head", 2.0), ("base", 3.0)):
        write_pickle(name, *(Measurement("t", "add", c, 1, [s], env=name) for c, s in (("new", 1.0), ("old", seconds))))
    assert compared("--col1=new", "--col2=old") == {("add (head)", "new"): 2, ("add (base)", "new"): 3}


@pytest.mark.parametrize(
    "base",
    [
        [Measurement("other table", "add", "c", 1, [1.0])],
        [Measurement("t", "mul", "c", 1, [1.0], env="master")],
        [Measurement("t", "add", "c", 4, [1.0])],
        [Measurement("t", "add", "c", 1, [1.0], env=env) for env in ("cpu", "cuda")],
    ],
)
def test_pickles_that_pair_nothing_are_an_error(base):
    write_pickle("head", Measurement("t", "add", "c", 1, [1.0], env="pr"))
    write_pickle("base", *base)
    result = runner_here("report", "head.pkl", "base.pkl", code=2)
    assert (result.out, "nothing is compared" in result.err, "`sub_label`" in result.err) == ("", True, True)


def test_a_runs_own_pickles_can_be_compared_too(resize_run):
    rows = json.loads(runner_here("report", resize_run / "head.pkl", resize_run / "base.pkl", "--format=json").out)[
        "rows"
    ]
    assert (len(rows), rows[0]["speedup"]) == (24, pytest.approx(2, rel=0.03))


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize("protocol", range(6))
def test_a_pickle_that_names_anything_else_is_refused_and_does_not_run(tmp_path, protocol):
    (tmp_path / "bad.pkl").write_bytes(pickle.dumps([MakesAFolder()], protocol))
    assert "is refused" in runner_here("report", "bad.pkl", FILES[1], code=2).err
    assert not (tmp_path / "ran").exists()


def test_a_pickle_past_the_size_limit_is_not_read(tmp_path):
    with (tmp_path / "big.pkl").open("wb") as stream:
        stream.truncate(pickles.MAX_PICKLE_BYTES + 1)
    assert "256 MiB" in runner_here("report", "big.pkl", FILES[1], code=2).err


def loaded(data):
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(data)
        return pickles.load(Path(file.name))


TEXT = st.text(min_size=1, max_size=8)
SECONDS = st.lists(st.floats(1e-9, 1e3), min_size=1, max_size=5)
MEASUREMENTS = st.lists(st.builds(Measurement, TEXT, TEXT, TEXT, st.integers(1, 64), SECONDS, TEXT), max_size=4)
SMALL = pickles.dump(Results("2.1.0", "config", 1, "10", [Measurement("a", "b", "c", 1, [0.5, 0.25])]))


@given(st.builds(Results, TEXT, st.text(), st.integers(1, 64), st.none() | TEXT, MEASUREMENTS))
def test_what_is_written_is_read_back(results):
    assert loaded(pickles.dump(results)) == results


@given(st.integers(0, len(SMALL) - 1))
def test_a_pickle_cut_short_is_refused(length):
    with pytest.raises(InputError, match="cut short"):
        loaded(SMALL[:length])


@given(st.lists(st.tuples(st.integers(0, len(SMALL) - 1), st.integers(0, 255)), min_size=1, max_size=4))
def test_a_damaged_pickle_is_refused_or_gives_valid_times(changes):
    data = bytearray(SMALL)
    for position, byte in changes:
        data[position] = byte
    with contextlib.suppress(InputError):
        assert all(seconds > 0 for m in loaded(bytes(data)).measurements for seconds in m.seconds)


LEAVES = st.none() | st.booleans() | st.integers(-(2**70), 2**70) | st.floats(allow_nan=False) | st.text()
PLAIN = st.recursive(LEAVES, lambda items: st.lists(items) | st.tuples(items, items) | st.dictionaries(TEXT, items))


@given(PLAIN, st.integers(2, 5))
def test_plain_data_is_read_as_pythons_own_reader_does(value, protocol):
    assert load_plain(pickle.dumps(value, protocol), ()) == value
