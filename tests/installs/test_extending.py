"""The four additions of docs/architecture.md, made to a copy of the package just as that page says."""

import re
import shutil

import pytest

from support.command import ROOT, report_of, runner, write

PAGE = (ROOT / "docs/architecture.md").read_text()


@pytest.mark.alone  # its backend needs a CPU other than 0
def test_each_addition_is_one_new_module_and_one_registration(upstream, tmp_path):
    for name in ("runner", "docker", "matrices"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    modules = re.findall(r"```python\n# (runner/\S+)\n(.*?)```", PAGE, re.DOTALL)
    registrations = re.findall(r"```diff\n# (runner/\S+)\n(.*?)```", PAGE, re.DOTALL)
    assert len(modules) == len(registrations) == 4
    for path, code in modules:
        assert not (tmp_path / path).exists()
        write(tmp_path / path, code)
    for path, diff in registrations:
        text = (tmp_path / path).read_text()
        for hunk in diff.split("…\n"):
            old, new = ("".join(line[1:] for line in hunk.splitlines(True) if line[0] != sign) for sign in "+-")
            assert text.count(old) == 1, old
            text = text.replace(old, new)
        write(tmp_path / path, text)
    upstream.release("2.8.0")
    upstream.release("2.9.0")

    # `python -m` takes the package in the current folder.
    runner(
        "ab", "--base=previous", "--head=stable", "--method=cumsum", "--backend=spare-cpu0", "--budget=20", "--out=run"
    )
    report, markdown = report_of("run"), (tmp_path / "run/speedup.md").read_text()
    assert [(build["name"], build["backend"]) for build in report["builds"]] == [
        ("2.8.0", "spare-cpu0"),
        ("2.9.0", "spare-cpu0"),
    ]
    (row,) = report["rows"]
    assert (row["case"], row["outputs"], row["head_python_bytes"] >= 8000) == ({"name": "cumsum"}, "match", True)
    assert all(words in markdown for words in ("| Python memory |", "on the host, off CPU 0", "--method=cumsum"))
    assert not re.search(r"on CPU 0", report["machines"][0])
