"""The patch route on real PyTorch: what it finds, whether recompiling alone shows, and how long an edit takes."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks import edits
from runner.builds import published, wheels
from runner.builds.catalog import Catalog
from runner.builds.platform import Platform

_RUNNER = (sys.executable, "-m", "runner")


class Trials:
    def __init__(self, checkout: Path, base: str, out: Path) -> None:
        """Works in a clone of the checkout."""
        self._base, self._out, self._clone = base, out, out / "pytorch"
        subprocess.run(["git", "clone", "--quiet", checkout, self._clone], check=True)
        self._operators = str(out / "operators.yaml")
        Path(self._operators).write_text(edits.OPERATORS)
        os.environ["TORCH_AB_TORCH_REPO"] = str(self._clone)

    def resize(self) -> None:
        head = self._commit(edits.faster_resize(self._clone))
        rows = self._compare("resize", "--base", self._base, "--head", head, "--matrix=interp")
        for is_changed in (True, False):
            chosen = [r for r in rows if is_changed == (r["case"]["memory_format"] == "channels_first")]
            _summarise("Resize, the changed rows" if is_changed else "Resize, the other rows", chosen)

    def unchanged(self) -> None:
        """Docker only. `runner ab` never pairs these two, so the recompiled base is given as an image."""
        words = ("--base", self._base, "--head", self._commit(edits.faster_resize(self._clone)), "--matrix=interp")
        self._seconds_to_build(*words)
        listed = json.loads(subprocess.check_output([*_RUNNER, "cache", "--json"]))
        base = json.loads(subprocess.check_output([*_RUNNER, "pin", *words]))["builds"][0]["recipe"]["recompiled"]
        key = next(entry["key"] for entry in listed if f"recompiled {base['commit'][:10]}" in entry["description"])
        sides = ("--base", self._base, "--head", f"image:torch-ab-runner/build:{key}")
        _summarise("Recompiled against the plain wheel", self._compare("unchanged", *sides, "--matrix=interp"))

    def editing(self) -> None:
        words = ("--base", self._base, "--head", f"worktree:{self._clone}", "--matrix=interp")
        self._commit(edits.faster_resize(self._clone))
        self._seconds_to_build(*words)
        for path, line in ((edits.RESIZE_HEADER, "// {}\n"), ("torch/nn/functional.py", "# {}\n")):
            with (self._clone / path).open("a") as stream:
                stream.write(line.format(time.time()))
            print(f"After an edit to {path}: {self._seconds_to_build(*words):.1f} s until measuring starts")

    def operators(self) -> None:
        words = ["--base", self._base, "--matrix", self._operators]
        for operator in edits.SLOWED:
            self._git("checkout", "--quiet", "--force", "--detach", "origin/HEAD")
            words += ["--head", self._commit(edits.three_times(self._clone, operator)), "--head-name", operator]
        rows = self._compare("operators", *words)
        for operator in edits.SLOWED:
            _summarise_operator(operator, [row for row in rows if row["head"] == operator])

    def newest(self) -> None:
        """Its source is not at hand, so a repository of one header and our own kernel stands in for it."""
        version, wheel = next(iter(published.releases(Catalog(), Platform("3.11", "x86_64")).items()))
        kernel = f"{edits.NATIVE}cpu/ChannelShuffleKernel"
        with wheels.peek(wheel.file) as archive:
            header = archive.read(f"torch/include/{kernel.removeprefix('aten/src/')}.h").decode()
        self._git("switch", "--quiet", "--orphan", "newest")
        (self._clone / kernel).parent.mkdir(parents=True, exist_ok=True)
        self._commit({f"{kernel}.h": header, f"{kernel}.cpp": edits.CHANNEL_SHUFFLE.replace("PASSES", "3")})
        self._git("tag", f"v{version}")
        head = self._commit({f"{kernel}.cpp": edits.CHANNEL_SHUFFLE.replace("PASSES", "1")})
        rows = self._compare("newest", "--base", version, "--head", head, "--matrix", self._operators)
        _summarise_operator("channel_shuffle", rows)

    def _git(self, *words: str) -> str:
        identity = ("-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid")
        return subprocess.check_output(["git", "-C", self._clone, *identity, *words], text=True).strip()

    def _commit(self, files: dict[str, str]) -> str:
        for path, text in files.items():
            (self._clone / path).write_text(text)
        self._git("add", *files)
        self._git("commit", "--message", "A change to measure")
        return self._git("rev-parse", "HEAD")

    def _compare(self, name: str, *words: str) -> list[dict[str, Any]]:
        started = time.monotonic()
        subprocess.run([*_RUNNER, "ab", *words, "--out", self._out / name], stdout=sys.stderr, check=True)
        print(f"{name}: {time.monotonic() - started:.0f} s in all")
        rows = json.loads((self._out / name / "report.json").read_text())["rows"]
        return [row for row in rows if row["verdict"] != "reference"]

    def _seconds_to_build(self, *words: str) -> float:
        started = time.monotonic()
        with tempfile.TemporaryDirectory() as out:
            command = [*_RUNNER, "ab", *words, "--out", out]
            with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
                for line in process.stderr or ():
                    print(f"{time.monotonic() - started:5.1f} s  {line}", end="", file=sys.stderr)
                    if line.startswith("Measuring"):
                        seconds = time.monotonic() - started
                        process.terminate()
                        process.communicate()
                        return seconds
        raise SystemExit("The build failed.")

    def run(self, name: str) -> None:
        self._git("checkout", "--quiet", "--force", "--detach", "origin/HEAD")
        trial: Callable[[], None] = getattr(self, name)
        trial()


def _summarise(title: str, rows: list[dict[str, Any]]) -> None:
    speedups = [row["speedup"] for row in rows]
    verdicts, outputs = (dict(Counter(row[field] for row in rows)) for field in ("verdict", "outputs"))
    print(f"{title}: {verdicts}, {min(speedups):.2f}× to {max(speedups):.2f}×, outputs {outputs}", flush=True)


def _summarise_operator(operator: str, rows: list[dict[str, Any]]) -> None:
    _summarise(f"{operator}, its own row", [row for row in rows if row["case"]["op"] == operator])
    _summarise(f"{operator}, the other rows", [row for row in rows if row["case"]["op"] != operator])


def main() -> None:
    trials = ["resize", "unchanged", "editing", "operators", "newest"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="a git repository of PyTorch 2.6.0, with the tag v2.6.0")
    parser.add_argument("--base", default="2.6.0")
    parser.add_argument("--only", nargs="+", choices=trials, default=trials)
    parser.add_argument("--out", type=Path, default=Path(time.strftime("results/%Y%m%d-%H%M%S-patching")))
    arguments = parser.parse_args()
    runs = Trials(arguments.checkout, arguments.base, arguments.out.resolve())
    for name in arguments.only:
        runs.run(name)


if __name__ == "__main__":
    main()
