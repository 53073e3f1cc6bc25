"""Settings from the environment, and where the shipped files are."""

import os
from pathlib import Path

import platformdirs


def setting(name: str, default: str = "") -> str:
    return os.environ.get(f"TORCH_AB_{name}", "").strip() or default


def cache_root() -> Path:
    return Path(os.path.expanduser(setting("CACHE_DIR", platformdirs.user_cache_dir("torch-ab-runner")))).resolve()


def asset_dir(name: str) -> Path:
    """`docker` or `matrices`: inside the package once installed, beside it in a checkout."""
    package = Path(__file__).resolve().parent
    installed = package / "_assets" / name
    return installed if installed.is_dir() else package.parent / name
