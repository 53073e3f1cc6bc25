import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.errors import InputError
from runner.model.records import Blocks, Cell, DamagedLine, FailureRecord, VisitRecord
from runner.store import journal

CELLS = st.builds(Cell, st.integers(0, 3), st.text(max_size=5))
TIMES = st.lists(st.integers(1, 2**60), min_size=1, max_size=5).map(tuple)
BLOCKS = st.lists(st.builds(Blocks, cell=CELLS, calls=st.integers(1, 99), nanoseconds=TIMES), max_size=2).map(tuple)
NUMBER = st.integers(0, 99)
RECORDS = st.one_of(
    st.builds(FailureRecord, case=NUMBER, cell=CELLS, cause=st.text()),
    st.builds(VisitRecord, case=NUMBER, round=NUMBER, at=st.floats(0, 1e6), seed=NUMBER, blocks=BLOCKS),
)
LATER = FailureRecord(case=1, cell=Cell(0, "a"), cause="later")


@given(st.lists(RECORDS, min_size=1, max_size=5), st.data())
def test_a_journal_cut_anywhere_keeps_its_whole_records_and_can_be_added_to(records, data):
    with tempfile.TemporaryDirectory() as folder:
        path, ends = Path(folder, "samples.jsonl"), []
        with journal.appending(path) as store:
            for record in records:
                store(record)
                ends.append(path.stat().st_size - 1)
        cut = data.draw(st.one_of(st.integers(0, ends[-1] + 1), st.sampled_from(ends)))
        path.write_bytes(path.read_bytes()[:cut])
        whole = [record for record, end in zip(records, ends, strict=True) if end <= cut]
        assert list(journal.read_journal(path)) == whole
        with journal.appending(path) as store:
            store(LATER)
        assert list(journal.read_journal(path)) == [*whole, LATER]


def test_a_damaged_line_costs_only_itself_and_is_named(tmp_path):
    line = LATER.model_dump_json().encode() + b"\n"
    (tmp_path / "j").write_bytes(line + b"\0\0\xff\n" + line)
    assert list(journal.read_journal(tmp_path / "j")) == [LATER, DamagedLine(number=2), LATER]


def test_two_runners_cannot_write_one_journal(tmp_path):
    with journal.appending(tmp_path / "j"), pytest.raises(InputError, match="Another runner"):
        journal.appending(tmp_path / "j").__enter__()
