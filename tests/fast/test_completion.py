"""Completion in a real bash, set up as the docs say."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from support.command import ROOT, write


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("ab --matrix inte", ["interp", "interp_compile", "interp_modes", "intended.yaml"]),
        ("matrix grid", ["grid_sampler"]),
        ("ab --base ni", ["nightly"]),
        ("build ni", ["nightly"]),
        ("build stable --matrix grid", ["grid_sampler"]),
        ("bisect --good st", ["stable"]),
        ("ab --head-with ./", ["the shell's own file names"]),
        ("ab --jo", ["--jobs"]),
        ("ab --matrix own", ["the shell's own file names"]),
    ],
)
def test_bash_completes(tmp_path, typed, offered):
    for name in ("intended.yaml", "internal.txt"):
        write(tmp_path / name, "")
    set_up = re.search(r"(?m)^eval .*bash_source.*$", (ROOT / "docs/commands.md").read_text())[0]
    words = ["runner", *typed.split()]
    script = f"""{set_up}
        compopt() {{ COMPREPLY+=("the shell's own file names"); }}
        COMP_WORDS=({shlex.join(words)}); COMP_CWORD={len(words) - 1}
        _runner_completion runner; printf '%s\\n' "${{COMPREPLY[@]}}"
    """
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    assert subprocess.check_output(["bash", "-c", script], env=env, text=True).splitlines() == offered
