"""The scripts under `repro/`. Users edit them and add their own, so only what the runner wrote is ever replaced."""

import contextlib
import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from runner.console import notice
from runner.errors import listing
from runner.scratch import write_atomically

# In the run folder: a fingerprint for each script as it was written.
_WRITTEN = ".repro-written"


def write_scripts(run: Path, scripts: Iterable[tuple[str, str]]) -> None:
    """`scripts` has names and texts. Those of an earlier report that are not among them are removed."""
    folder, record = run / "repro", run / _WRITTEN
    earlier = set(record.read_bytes().split()) if record.is_file() else set()
    untouched = {path for path in folder.glob("*.py") if earlier and _fingerprint_of(path) in earlier}
    written, kept = [], []
    for name, text in scripts:
        path, fingerprint = folder / name, _fingerprint(name, content := text.encode())
        if _fingerprint_of(path) != fingerprint:
            if os.path.lexists(path) and path not in untouched:
                kept.append(name)
                continue
            folder.mkdir(exist_ok=True)
            with record.open("ab") as stream:  # first, so that an interruption leaves no script unrecorded
                stream.write(fingerprint + b"\n")
            write_atomically(path, content)
        untouched.discard(path)
        written.append(fingerprint + b"\n")
    for stale in untouched:
        stale.unlink()
    if written or earlier:
        write_atomically(record, b"".join(written))
    if kept:
        notice(f"Kept in {folder}, since you may have edited them: {listing(kept, 3)}. `runner repro` writes new ones.")


def _fingerprint(name: str, content: bytes) -> bytes:
    return hashlib.sha256(os.fsencode(name) + b"\0" + content).hexdigest().encode()


def _fingerprint_of(path: Path) -> bytes | None:
    with contextlib.suppress(OSError):
        if path.is_file() and not path.is_symlink():
            return _fingerprint(path.name, path.read_bytes())
    return None
