"""The values that no run folder may hold. They lie in the user's state folder, and a run has references to them.

A reference is a fingerprint under a secret key. It shows whether two values are equal, and helps nobody to guess one.
"""

import contextlib
import hmac
import os
import secrets
import tempfile
from collections.abc import Iterable
from pathlib import Path

import platformdirs

from runner.errors import InputError
from runner.model.echoes import REFERENCE
from runner.model.experiment import Experiment
from runner.model.harmless import HIDDEN
from runner.model.withholding import with_stand_ins, with_values
from runner.settings import setting

KEY_VARIABLE = "TORCH_AB_WITHHELD_KEY"
SHARE_A_KEY = f"Set {KEY_VARIABLE} to one long random text on every machine, for `runner pin` and for each shard."
_SHORTEST_KEY = 16


def concealed(experiment: Experiment) -> Experiment:
    return with_stand_ins(experiment, keep)


def restored(experiment: Experiment) -> Experiment:
    return with_values(experiment, look_up)


def restored_where_known(experiment: Experiment) -> Experiment:
    """For the user's own terminal. Any other value is shown as the reports have it."""

    def value_or_stand_in(what: str, reference: str) -> str:
        try:
            return look_up(what, reference)
        except InputError:
            return HIDDEN

    return with_values(experiment, value_or_stand_in)


def reference_to(value: str) -> str:
    key = _key()
    return f"<withheld:{_id_of(key)}-{hmac.digest(key, b'value ' + os.fsencode(value), 'sha256').hex()[:20]}>"


def as_reference(value: str) -> str:
    return value if REFERENCE.fullmatch(value) else reference_to(value)


def keep(value: str) -> str:
    """Gives its reference. Where the value cannot be kept, `look_up` will ask for it."""
    reference = reference_to(value)
    with contextlib.suppress(OSError):
        _write_once(_file_for(reference), os.fsencode(value))
    return reference


def look_up(what: str, reference: str) -> str:
    """From the state folder, or else from any variable that has the very same value. Anything else is a value."""
    if not (match := REFERENCE.fullmatch(reference)):
        return reference
    if match[1] != _id_of(_key()):
        cause = f"The value of {what} was withheld under another key than the one here, so it cannot be checked."
        raise InputError(cause, f"{SHARE_A_KEY} Then start again.")
    candidates = list(os.environ.values())
    with contextlib.suppress(OSError):
        candidates.insert(0, os.fsdecode(_file_for(reference).read_bytes()))
    for value in candidates:
        if reference_to(value) == reference:
            return value
    cause = f"The value of {what} was withheld. Neither {_folder()} nor the environment has that same value."
    raise InputError(cause, "Export it in an environment variable of any name, and try again.")


def keys_of(texts: Iterable[str]) -> set[str]:
    """The ids of the keys under which these references were made."""
    return {match[1] for match in map(REFERENCE.fullmatch, texts) if match}


def has_a_shared_key() -> bool:
    return bool(setting("WITHHELD_KEY"))


def as_variables(values: Iterable[str]) -> dict[str, str]:
    """For a runner on another machine. It keeps variables with such names from its builds."""
    variables = {f"TORCH_AB_WITHHELD_{number}": value for number, value in enumerate(dict.fromkeys(values), 1)}
    return {KEY_VARIABLE: os.fsdecode(_key()), **variables} if variables else {}


def _key() -> bytes:
    if given := setting("WITHHELD_KEY"):
        if len(given) < _SHORTEST_KEY:
            raise InputError(f"{KEY_VARIABLE} is short enough to be guessed.", "Take one from `openssl rand -hex 16`.")
        return os.fsencode(given)
    path = _folder() / "key"
    try:
        _write_once(path, secrets.token_hex(16).encode())
        return path.read_bytes().strip()
    except OSError as error:
        remedy = f"Set XDG_STATE_HOME to a folder of your own, or {KEY_VARIABLE} to a long random text."
        raise InputError(f"Cannot use {path}: {error.strerror}.", remedy) from None


def _id_of(key: bytes) -> str:
    return hmac.digest(key, b"id", "sha256").hex()[:8]


def _folder() -> Path:
    """Not in the cache, which teams share and CI services upload."""
    return platformdirs.user_state_path("torch-ab-runner") / "withheld"


def _file_for(reference: str) -> Path:
    return _folder() / reference.strip("<>").partition(":")[2]


def _write_once(path: Path, content: bytes) -> None:
    """Only the user can read it. Of two runners that write at once, the first wins."""
    if path.exists():
        return
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent) as file, contextlib.suppress(FileExistsError):
        file.write(content)
        file.flush()
        os.link(file.name, path)
