"""Settings from the environment, and where the shipped files are."""

import os
import re
from pathlib import Path

import platformdirs

_SECRET = re.compile(
    r"TOKEN($|_)|SECRET|PASSW(OR)?D|CREDENTIAL|(API|ACCESS|PRIVATE|STORAGE)_?KEY|_PAT$|^TORCH_AB_|INDEX(_URL)?$",
    re.IGNORECASE,
)


def setting(name: str, default: str = "") -> str:
    return os.environ.get(f"TORCH_AB_{name}", "").strip() or default


def has_a_public_terminal() -> bool:
    """As in a CI job, whose log others can read."""
    return setting("PUBLIC_LOG", "0") != "0"


def environment_without_secrets(isolated: bool) -> dict[str, str]:
    dropped = ("PYTHONPATH", "PYTHONHOME", "PYTHONOPTIMIZE") if isolated else ("PYTHONOPTIMIZE",)
    return {name: value for name, value in os.environ.items() if name not in dropped and not _SECRET.search(name)}


def cache_root() -> Path:
    return Path(os.path.expanduser(setting("CACHE_DIR", platformdirs.user_cache_dir("torch-ab-runner")))).resolve()


def asset_dir(name: str) -> Path:
    """`docker` or `matrices`: inside the package once installed, beside it in a checkout."""
    package = Path(__file__).resolve().parent
    installed = package / "_assets" / name
    return installed if installed.is_dir() else package.parent / name
