"""Carries out one step of a build, in an image or on the host. Standard library only."""

from __future__ import annotations

import argparse
import base64
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

# The classic builder has no secret mounts, and records every build argument in the image's history
# except its predefined proxy ones. So index URLs, which may hold credentials, travel in one of those.
SECRET_ARGUMENT = "FTP_PROXY"
UV_HOME = Path("/opt/uv")
TOOLCHAIN = ("g++", "make", "git", "ccache", "libjpeg-dev", "libpng-dev", "zlib1g-dev")


def run(*command: str | Path, env: dict[str, str] | None = None) -> None:
    if code := subprocess.run([str(word) for word in command], env={**os.environ, **(env or {})}).returncode:
        sys.exit(code)


def ask(venv: Path, expression: str) -> str:
    command = [str(venv / "bin/python"), "-c", f"import sys, sysconfig; print({expression})"]
    return subprocess.check_output(command, text=True).strip()


def set_up_image() -> str:
    """Returns the path of uv."""
    os.environ.update(json.loads(base64.b64decode(os.environ.pop(SECRET_ARGUMENT))))
    os.environ.update(UV_NO_CACHE="1", UV_PYTHON_INSTALL_DIR="/opt/python", DEBIAN_FRONTEND="noninteractive")
    certificates = Path(__file__).resolve().with_name("certificates.pem")
    if certificates.exists():
        os.environ.update(SSL_CERT_FILE=str(certificates), PIP_CERT=str(certificates))
    if not UV_HOME.exists():
        run(sys.executable, "-m", "venv", UV_HOME)
        run(UV_HOME / "bin/pip", "install", "--quiet", "--no-cache-dir", "--disable-pip-version-check", "uv")
    return str(UV_HOME / "bin/uv")


def install_toolchain(venv: Path) -> None:
    headers = [] if Path(ask(venv, "sysconfig.get_path('include')"), "Python.h").exists() else ["python3-dev"]
    trust = ["-o", f"Acquire::https::CaInfo={os.environ['SSL_CERT_FILE']}"] if "SSL_CERT_FILE" in os.environ else []
    run("apt-get", *trust, "update", "-qq")
    run("apt-get", *trust, "install", "-qq", "--no-install-recommends", *TOOLCHAIN, *headers)
    shutil.rmtree("/var/lib/apt/lists")
    os.makedirs("/var/lib/apt/lists/partial")


def install(uv: str, venv: Path, request: dict[str, Any]) -> None:
    python = ("--python", str(venv / "bin/python"))
    # A package comes from PyTorch's index if that has a fitting version, whatever other indexes offer.
    options = ["--compile-bytecode", "--index-strategy=unsafe-first-match"]
    if replaced := request.get("replaces"):
        run(uv, "pip", "uninstall", *python, replaced)
        options.append("--no-cache")  # a cached wheel may have been compiled with other flags
    if not request.get("dependencies", True):
        options.append("--no-deps")
    if request.get("wheels_only"):
        options.append("--only-binary=:all:")
    run(uv, "pip", "install", *python, *options, "--", *request["packages"], env=request.get("env"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--in-image", action="store_true")
    parser.add_argument("--uv")
    parser.add_argument("venv", type=Path)
    parser.add_argument("step", type=Path)
    arguments = parser.parse_args()
    uv = set_up_image() if arguments.in_image else arguments.uv
    os.environ.update(UV_NO_CONFIG="1", UV_NO_PROGRESS="1")
    os.environ.setdefault("UV_HTTP_TIMEOUT", "300")
    os.chdir(arguments.step)
    step = json.loads(Path("step.json").read_text())
    if "python" in step:
        is_own = step["python"] == "{}.{}".format(*sys.version_info)
        run(uv, "venv", "--quiet", "--python", sys.executable if is_own else step["python"], arguments.venv)
    if step.get("toolchain") and arguments.in_image:
        install_toolchain(arguments.venv)
    for request in step.get("installs", []):
        install(uv, arguments.venv, request)


if __name__ == "__main__":
    main()
