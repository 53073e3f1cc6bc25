from support.command import UNTIMED, report_of, runner, write
from support.library import LibraryRepo, answering, write_all


def test_a_library_is_built_in_a_container_and_none_of_it_runs_on_the_host(upstream, tmp_path):
    upstream.release("2.8.0")
    witness = write(tmp_path / "witness", "")
    setup = f"import os, setuptools, torch\nassert not os.path.exists('{witness}')\nsetuptools.setup(name='mylib')\n"
    repo = LibraryRepo(tmp_path / "mylib", {"setup.py": setup, **answering(1)})
    write_all(repo.path, answering(3))
    words = ("--base=2.8.0", "--head=2.8.0", f"--base-with={repo.url}", "--head-with=./mylib", UNTIMED)
    runner("ab", *words, "--setup=import mylib, numpy", "--stmt=numpy.array([mylib.ANSWER])", "--out=run", code=4)
    (row,) = report_of("run")["rows"]
    assert (row["error"], row["outputs"], row["max_error"]) == (None, "differ", 2)
