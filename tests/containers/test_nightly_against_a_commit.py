from support.command import report_of, runner, write

MATRIX = """
axes:
  function: [interpolate, relu, avg_pool2d]
  size: [32, 64]
setup: |
  x = torch.ones(1, 3, size, size)
  call, argument = getattr(torch.nn.functional, function), False if function == "relu" else 16
stmt: call(x, argument)
"""
SLOWED = """

_plain_interpolate = interpolate


def interpolate(*arguments):
    return [_plain_interpolate(*arguments) for _ in range(3)][0]
"""


def test_exactly_the_slowed_rows_are_slower_and_a_second_run_builds_nothing(real_nightly, tmp_path):
    repo = real_nightly.repo
    commit = repo.commit({"torch/nn/functional.py": (repo.path / "torch/nn/functional.py").read_text() + SLOWED})
    words = ("--base=nightly", "--head", commit[:10], "--matrix", write(tmp_path / "m.yaml", MATRIX))
    runner(
        "ab",
        *words,
        "--backend=auto",
        "--fail-on=regression",
        "--budget=45",
        "--out=run",
        env=real_nightly.settings,
        code=1,
    )
    report = report_of("run")
    changed = [
        (row["case"]["function"], row["verdict"]) for row in report["rows"] if row["verdict"] in ("faster", "slower")
    ]
    assert changed == [("interpolate", "slower")] * 2
    assert [(build["backend"], build["route"]) for build in report["builds"]] == [
        ("docker", "nightly"),
        ("docker", "overlay"),
    ]
    assert report["builds"][1]["commit"] == commit
    assert "with 1 Python file laid over it" in (tmp_path / "run/speedup.md").read_text()

    again = runner("profile", *words, "--only=function=interpolate", "--only=size=32", env=real_nightly.settings)
    assert "Installing" not in again.err
    line = next(line for line in again.out.splitlines() if line.startswith("aten::upsample_nearest2d"))
    assert [word for word in line.split() if word in ("1", "3")] == ["1", "3"]
    assert list(tmp_path.glob("results/*profile*/*.trace.json"))
