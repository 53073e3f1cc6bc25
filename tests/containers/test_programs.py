from support.command import UNTIMED, report_of, runner, write

SCRIPT = """
import os, sys, timeit, torch, sizes
for n in sizes.ALL:
    x = torch.rand(n)
    timeit.timeit(lambda: x + (n == 3 and "HEAD" in os.environ))
open(sys.argv[1], "w").write(torch.__version__)
"""


def test_a_script_takes_its_modules_in_and_brings_its_files_out(spec, tmp_path):
    write(tmp_path / "sizes.py", "ALL = 2, 3")
    script, sides = write(tmp_path / "bench.py", SCRIPT), ("--base", spec, "--head", spec, "--head-env=HEAD=1")
    runner("ab", *sides, "--script", script, UNTIMED, "--out=run", "--", "version.txt", code=4)
    assert [(row["case"]["n"], row["outputs"]) for row in report_of("run")["rows"]] == [(2, "match"), (3, "differ")]
    assert (tmp_path / "run/script/head/version.txt").read_text().startswith("2.6.0")
    assert not (tmp_path / "version.txt").exists()
