"""One version of each package for all sides of a run, wherever their requirements allow, from `uv pip compile`."""

import re
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from uv import find_uv_bin

from runner.builds.catalog import DoesNotFit
from runner.builds.platform import Platform
from runner.console import notice
from runner.errors import ServiceError
from runner.leases import holding
from runner.model.frozen import content_key
from runner.scratch import cache_dir, scratch_dir, write_atomically
from runner.services import network
from runner.text import one_line, without_credentials

# Between two edits, the index is not asked again, and a new release does not cost a new install.
_FRESH_SECONDS = 3600


@dataclass(frozen=True)
class Needs:
    """What one side's environment needs beside torch itself."""

    # Every build has these, so a Python without them does not fit.
    basics: tuple[str, ...]
    others: tuple[str, ...]
    # The names whose versions the user chose, each with its requirement.
    chosen: frozenset[tuple[str, str]]
    index: str
    # The names of its libraries.
    given: tuple[str, ...] = ()


def overrides(libraries: Iterable[str]) -> str:
    """A file for uv. The spec and `--with` have chosen these packages, so no other may bring them in."""
    return "".join(f"{name} ; sys_platform == 'never'\n" for name in ("torch", "torchvision", *libraries))


def lock_together(sides: Sequence[Needs], platform: Platform) -> list[dict[str, str]]:
    """Each side prefers what those before it got. Then the base follows any that had no choice, and they follow it."""
    distinct, locks, preferred = list(dict.fromkeys(sides)), dict[Needs, dict[str, str]](), dict[str, str]()
    for turn, side in enumerate(distinct * 2):
        if side not in locks or any(preferred.get(name, own) != own for name, own in locks[side].items()):
            locks[side] = _lock(side, preferred, platform)
        # No side follows what the user chose for another alone: that difference is the point.
        alone = dict(side.chosen - frozenset.intersection(*(other.chosen for other in distinct)))
        if turn <= len(distinct):
            preferred |= {name: version for name, version in locks[side].items() if name not in alone}
    return [locks[side] for side in sides]


def _lock(side: Needs, preferred: dict[str, str], platform: Platform) -> dict[str, str]:
    try:
        return _compile([*side.basics, *side.others], side, preferred, platform)
    except DoesNotFit as failure:
        # A source package would have to run on the host to say what it needs, so that is left to the installer.
        versions = _compile(list(side.basics), side, preferred, platform)
        notice(f"Not all versions can be fixed ahead, so the report will name any that differ. {failure.cause}")
        return {name: version for name, version in versions.items() if name not in dict(side.chosen)}


def _compile(requirements: list[str], side: Needs, preferred: dict[str, str], platform: Platform) -> dict[str, str]:
    memo = cache_dir("indexes") / f"{content_key(requirements, side.index, preferred, str(platform), *side.given)}.lock"
    if not memo.exists() or time.time() - memo.stat().st_mtime > _FRESH_SECONDS:
        _renew(memo, requirements, side, preferred, platform)
    return dict(re.findall(r"^([\w.-]+)==(\S+)", memo.read_text(), re.MULTILINE))


def _renew(memo: Path, requirements: list[str], side: Needs, preferred: dict[str, str], platform: Platform) -> None:
    target = [f"--python-platform={platform.architecture}-manylinux_2_36"] if platform.linux_architecture else []
    with holding("uv"), scratch_dir() as folder:
        # uv takes what the output file holds as its preferences.
        (folder / "lock").write_text("".join(f"{name}=={version}\n" for name, version in preferred.items()))
        (folder / "needs").write_text("\n".join(requirements))
        (folder / "never").write_text(overrides(side.given))
        command = [
            *(find_uv_bin(), "pip", "compile", "needs", "--overrides=never", "--output-file=lock", "--no-config"),
            *("--quiet", "--no-header", "--no-annotate", "--no-build", "--index-strategy=unsafe-best-match"),
            *(f"--python={sys.executable}", f"--python-version={platform.python}", *target),
        ]
        env = network.uv_environment(side.index)
        result = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
        reason = one_line(re.sub(r"^error:|[×╰├─▶│]", "", without_credentials(result.stderr)), 300)
        if not result.returncode:
            write_atomically(memo, (folder / "lock").read_bytes())
        elif "No solution found" in reason and not memo.exists():
            raise DoesNotFit(reason)
        elif not memo.exists():
            raise ServiceError(f"The packages' versions cannot be chosen: {reason}", "Check the network and the index.")
        else:
            notice(f"Using the packages' versions from an earlier run. {reason}")
