"""`runner explore` on real PyTorch: what it finds, how soon, and whether it finds what is not there."""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks import edits

_RUNNER = (sys.executable, "-m", "runner")
_RESIZE = (
    "--setup=x = torch.randint(0, 256, (1, 3, 520, 520), dtype=torch.uint8)"
    ".contiguous(memory_format=torch.channels_last)",
    '--stmt=torch.nn.functional.interpolate(x, size=(32, 32), mode="bilinear")',
)
_FAULTS: dict[str, Callable[[Path], dict[str, str]]] = {
    "size": edits.slower_when_large,
    "offset": edits.wrong_with_an_offset,
    "precision": edits.imprecise_near_zero,
}


def _search(out: Path, *words: str) -> dict[str, Any]:
    started = time.monotonic()
    subprocess.run([*_RUNNER, "explore", *words, "--out", out], stdout=sys.stderr, check=False)
    search: dict[str, Any] = json.loads((out / "report.json").read_text())["search"]
    print(f"{out.name}: {time.monotonic() - started:.0f} s. {(out / 'speedup.md').read_text().partition(' — ')[0]}")
    for finding in search["findings"]:
        print(f"  {finding['symptom']}: {finding['label']}. {finding['boundary']}")
    sys.stdout.flush()
    return search


def _patched(checkout: Path, fault: str, out: Path) -> None:
    """The time counts from when both sides are built."""
    clone, patch = out / f"{fault}-source", out / f"{fault}.patch"
    subprocess.run(["git", "clone", "--quiet", checkout, clone], check=True)
    for path, text in _FAULTS[fault](clone).items():
        (clone / path).write_text(text)
    patch.write_bytes(subprocess.check_output(["git", "-C", clone, "diff"]))
    sides = ("--base=2.6.0", f"--head=patch:{patch}")
    only_building = ("--op=neg", "--budget=0.01", f"--out={out / f'{fault}-build'}")
    subprocess.run([*_RUNNER, "ab", *sides, *only_building], stdout=sys.stderr, check=False)
    _search(out / fault, *sides)


def main() -> None:
    trials = ["layout", *_FAULTS, "identical"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="a git repository of PyTorch 2.6.0, with the tag v2.6.0")
    parser.add_argument("--only", nargs="+", choices=trials, default=trials)
    parser.add_argument("--out", type=Path, default=Path(time.strftime("results/%Y%m%d-%H%M%S-searching")))
    arguments = parser.parse_args()
    (out := arguments.out.resolve()).mkdir(parents=True, exist_ok=True)
    os.environ["TORCH_AB_TORCH_REPO"] = str(arguments.checkout.resolve())
    for trial in arguments.only:
        if trial == "layout":
            _search(out / trial, "--base=2.0.1", "--head=2.1.0", *_RESIZE)
        elif trial == "identical":
            sides = ("--base=2.1.0", "--head=2.1.0", *_RESIZE)
            searches = [_search(out / f"identical-{seed}", *sides, f"--seed={seed}") for seed in range(10)]
            print(f"{sum(not (own['findings'] or own['undecided']) for own in searches)} of 10 report nothing")
        else:
            _patched(arguments.checkout, trial, out)


if __name__ == "__main__":
    main()
