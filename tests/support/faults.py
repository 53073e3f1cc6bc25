"""Cases that go wrong in every way, for real torch in either backend."""

import signal

from support.command import finish, report_of, rows_by, start, visits_in, wait_for, write

CAUSES = {
    "raises": "ValueError: planted",
    "segfaults": "crashed with SIGSEGV",
    "hangs": "timed out",
    "allocates": "can't allocate memory",
    "exits": "the case called exit(3)",
    "exits_hard": "exited with code 4",
    "rethreads": "changed the thread count from 1 to 2",
    "segfaults_when_timed": "crashed with SIGSEGV",
}
_MATRIX = f"""
axes:
  fault: [floods, {", ".join(CAUSES)}, none]
setup: |
  import ctypes, itertools, os, sys, time
  x, libc, calls = torch.ones(1000), ctypes.CDLL(None), itertools.count()
  is_head = "IS_HEAD" in os.environ

  def none(): pass
  def floods(): print("python" * 10_000), libc.puts(b"C" * 100_000), os.write(1, b"\\xff" * 1000)
  def raises(): raise ValueError("planted")
  def segfaults(): ctypes.string_at(0)
  def hangs(): libc.pause()
  def allocates(): torch.empty(1 << 55)
  def exits(): sys.exit(3)
  def exits_hard(): libc.exit(4)
  def rethreads(): torch.set_num_threads(2)
  def segfaults_when_timed(): next(calls) and not was_checked and segfaults()

  was_checked = False
  act = globals()[fault] if is_head or fault == "floods" else none
stmt: |
  act()
  x + 1
check: was_checked = True
"""


# Loose enough for a busy machine to settle soon, and tight enough that `same` rules out a real bias.
SAME_WITHIN = "--threshold=10"


def check_that_faults_become_failed_rows(spec, folder):
    matrix = write(folder / "faults.yaml", _MATRIX)
    options = ("--head-env=IS_HEAD=1", "--timeout=5", SAME_WITHIN, f"--out={folder / 'run'}")
    finish(start("ab", "--base", spec, "--head", spec, "--matrix", matrix, *options), 5)
    rows = rows_by("fault", folder / "run")
    for fault, cause in CAUSES.items():
        assert (rows[fault]["verdict"], rows[fault]["base_seconds"] > 0) == ("failed", True), fault
        assert rows[fault]["error"].startswith("head: ")
        assert cause in rows[fault]["error"]
    assert [(rows[name]["verdict"], rows[name]["outputs"]) for name in ("floods", "none")] == [("same", "match")] * 2
    assert len(list(folder.glob("run/repro/*.py"))) == len(CAUSES)


def start_measuring(spec, folder, **options):
    """Returns once there are samples."""
    words = ("--setup=x = torch.ones(1000)", "--stmt=x + 1", SAME_WITHIN, f"--env=MARK={folder}")
    process = start("ab", "--base", spec, "--head", spec, *words, "--out", folder / "run", **options)
    wait_for(lambda: visits_in(folder / "run") or process.poll() is not None)
    return process


def check_that_a_signal_leaves_a_partial_report(spec, folder, number=signal.SIGINT):
    process = start_measuring(spec, folder)
    process.send_signal(number)
    assert f"runner resume {folder / 'run'}" in finish(process, 130).err
    assert report_of(folder / "run")["partial"]
    assert report_of(folder / "run")["rows"][0]["speedup"]
    assert "(partial)" in (folder / "run/speedup.md").read_text().splitlines()[0]
