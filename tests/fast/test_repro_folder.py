from pathlib import Path

import pytest

from runner.store.scripts import write_scripts
from support.command import runner_here, write
from support.simulation import simulated_run


def contents(folder="run/repro"):
    return {path.name: path.read_text() for path in Path(folder).iterdir() if path.is_file()}


@pytest.mark.parametrize("is_of_an_earlier_release", [False, True])
def test_resume_keeps_the_users_files_and_edits(tmp_path, is_of_an_earlier_release):
    simulated_run(tmp_path / "run", "axes: {n: [1, 2, 3]}\nstmt: f()", lambda case, cell: 1e-4 * (1 + cell.build))
    if is_of_an_earlier_release:
        Path("run/.repro-written").unlink()
    edited, copied, deleted = sorted(Path("run/repro").iterdir())
    write(edited, edited.read_text() + "# mine\n")
    write(Path("run/repro/002-copy.py"), copied.read_text())
    write(Path("run/repro/100-mine.py"), "mine")
    Path("run/repro/200-a-folder.py").mkdir()
    before = contents()
    deleted.unlink()
    for _ in range(2):
        assert f"edited them: {edited.name}." in runner_here("resume", "run").err
        assert contents() == before


def test_only_untouched_scripts_of_an_earlier_report_are_renewed_or_removed(tmp_path):
    write_scripts(tmp_path, [(f"{name}.py", "old") for name in ("renewed", "stale", "edited", "linked")])
    write(tmp_path / "repro/edited.py", "mine")
    (tmp_path / "repro/linked.py").rename(tmp_path / "elsewhere")
    (tmp_path / "repro/linked.py").symlink_to(tmp_path / "elsewhere")
    write_scripts(tmp_path, [("renewed.py", "new"), ("linked.py", "new")])
    assert contents("repro") == {"renewed.py": "new", "edited.py": "mine", "linked.py": "old"}
