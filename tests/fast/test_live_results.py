"""What a run tells while it goes on."""

import sys

from support.command import runner, write

SPEC = f"python:{sys.executable}"
MATRIX = """
axes: {kind: [wrong, fails, slower]}
setup: |
  import os, time
  fault = kind if "HEAD" in os.environ else ""
  def call():
      time.sleep(0.006 if fault == "slower" else 0.001)
      return 1 / (fault != "fails") + (fault == "wrong")
stmt: call()
"""


def lines_told(miniature, tmp_path, *options):
    sides = "--base", SPEC, "--head", SPEC, "--head-env=HEAD=1", f"--env=PYTHONPATH={miniature['PYTHONPATH']}"
    matrix = write(tmp_path / "m.yaml", MATRIX)
    return runner("ab", *sides, "--matrix", matrix, "--out=run", *options, code=4).err.splitlines()


def test_problems_are_told_before_any_row_and_rows_before_the_summary(miniature, tmp_path):
    lines = lines_told(miniature, tmp_path)
    differing, failed, slower = (
        next(number for number, line in enumerate(lines) if line.strip().startswith(start) and kind in line)
        for start, kind in (("Outputs differ", "kind=wrong"), ("Failed", "kind=fails"), ("slower", "kind=slower"))
    )
    assert max(differing, failed) < slower
    assert "ZeroDivisionError" in lines[failed]
    assert not any("needs" in line or "\x1b" in line for line in lines)


def test_verbose_adds_the_schedulers_decisions(miniature, tmp_path):
    told = "\n".join(lines_told(miniature, tmp_path, "--verbose"))
    assert all(part in told for part in ("Parents 1 start", "Case 3 needs", "The run ends after"))
