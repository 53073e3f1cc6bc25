import pytest

from runner.model.build import Recipe
from runner.model.experiment import Options, Shard, shard_of
from support.command import report_of, runner_here
from support.simulation import RESIZE, machine, release, resize_truth, simulated_run


def shard(tmp_path, index, count=3, name=None, text=RESIZE, **changes):
    place = tmp_path / (name or f"s{index}")
    return simulated_run(place, text, resize_truth, shard=Shard(index=index, count=count), **changes).path


def verdicts(folder):
    return [(row["label"], row["variant"], row["verdict"]) for row in report_of(folder)["rows"]]


def test_shards_merge_into_the_same_rows_as_one_run(tmp_path, resize_run):
    shards = [shard(tmp_path, index) for index in (3, 1, 2)]
    assert "is given twice" in runner_here("merge", *shards, shards[0], "--out=merged").err
    assert verdicts(tmp_path / "merged") == verdicts(resize_run)
    rows = report_of(tmp_path / "merged")["rows"]
    assert all(row in rows for part in shards for row in report_of(part)["rows"])
    assert {row["machine"] for row in rows} == {None}
    assert len(runner_here("report", "merged/head.pkl", "merged/base.pkl", "--format=csv").out.splitlines()) == 25
    for folder in (shards[0], tmp_path / "merged"):
        assert "any false alarm among 48 ratios" in (folder / "speedup.md").read_text()


def test_each_row_shows_its_machine_when_they_differ(tmp_path):
    shards = [shard(tmp_path, index, machine=machine("other" if index == 2 else "one")) for index in (1, 2, 3)]
    runner_here("merge", *shards, "--out=merged")
    on_the_other = [row["label"] for row in report_of(tmp_path / "merged")["rows"] if row["machine"] == "machine 2"]
    assert on_the_other == [row["label"] for row in report_of(shards[1])["rows"]]
    assert "| Machine |" in (tmp_path / "merged/speedup.md").read_text()


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"text": RESIZE.replace("f()", "h()")}, "their matrices differ"),
        ({"builds": (release("2.0.1"), release("2.2.0", recipe=Recipe(python="3.11")))}, "their builds differ"),
        ({"head_facts": {"git_version": "another"}}, "2.1.0 is another build"),
        ({"options": Options(threshold_percent=5)}, "their options differ"),
        ({"count": 3}, "of 3 and of 2 shards"),
    ],
)
def test_shards_of_another_run_are_refused(tmp_path, changes, words):
    shards = shard(tmp_path, 1, 2), shard(tmp_path, 2, **{"count": 2, **changes})
    assert words in runner_here("merge", *shards, "--out=merged", code=2).err
    assert not (tmp_path / "merged").exists()


def test_missing_and_unfinished_shards_are_named(tmp_path, resize_run):
    second = shard(tmp_path, 2)
    assert "missing: 1/3, 3/3" in runner_here("merge", second, "--out=merged", code=2).err
    assert "is not a shard" in runner_here("merge", resize_run, "--out=merged", code=2).err
    journal = second / "samples.jsonl"
    journal.write_bytes(journal.read_bytes()[:-20])
    assert f"runner resume {second}" in runner_here("merge", second, "--out=merged", code=2).err


def test_a_shard_with_a_damaged_line_is_not_merged_until_it_is_made_up_for(tmp_path):
    shards = shard(tmp_path, 1, 2), shard(tmp_path, 2, 2)
    journal = shards[1] / "samples.jsonl"
    journal.write_text("\0\n" + journal.read_text())
    assert "has a damaged line" in runner_here("merge", *shards, "--out=merged", code=2).err


def test_shards_are_even_and_mix_the_last_axis():
    for number in range(1, 5):
        cases = [case for case in range(104) if shard_of(case, 4) == number]
        assert (len(cases), {case % 2 for case in cases}) == (26, {0, 1})
