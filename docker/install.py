"""Carries out one step of a build, in an image or on the host. Standard library only.

An installed wheel can run code whenever its Python starts. So what a stranger has built or named is first fetched with
`--download`, which installs nothing, and then installed with `--offline`, in a container without a network.
"""

from __future__ import annotations

import argparse
import base64
import json
import os
import re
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
# Debian 12 has no GCC 13, and its own stops in FBGEMM. Debian 13 has it, with a C library to match.
DEBIAN, NEXT_DEBIAN = "bookworm", "trixie"
# They may hold a login.
ROUTES_TO_AN_INDEX = re.compile(r"(UV|PIP)_.*INDEX.*|.*_proxy", re.IGNORECASE)


def run(*command: str | Path, env: dict[str, str] | None = None) -> None:
    if code := subprocess.run([str(word) for word in command], env={**os.environ, **(env or {})}).returncode:
        sys.exit(code)


def output_of(*command: str | Path, env: dict[str, str] | None = None) -> str:
    words, streams = [str(word) for word in command], {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    result = subprocess.run(words, env={**os.environ, **(env or {})}, text=True, **streams)  # type: ignore[call-overload]
    if result.returncode:
        sys.exit(result.stdout)
    return str(result.stdout)


def ask(venv: Path, expression: str) -> str:
    command = [str(venv / "bin/python"), "-c", f"import sys, sysconfig; print({expression})"]
    return subprocess.check_output(command, text=True).strip()


def set_up_image() -> str:
    """Returns the path of uv."""
    os.environ.update(json.loads(base64.b64decode(os.environ.pop(SECRET_ARGUMENT, "")) or "{}"))
    os.environ.update(UV_NO_CACHE="1", UV_PYTHON_INSTALL_DIR="/opt/python", DEBIAN_FRONTEND="noninteractive")
    certificates = Path(__file__).resolve().with_name("certificates.pem")
    if certificates.exists():
        os.environ.update(SSL_CERT_FILE=str(certificates), PIP_CERT=str(certificates))
    if not UV_HOME.exists():
        run(sys.executable, "-m", "venv", UV_HOME)
        run(UV_HOME / "bin/pip", "install", "--quiet", "--no-cache-dir", "--disable-pip-version-check", "uv")
    return str(UV_HOME / "bin/uv")


def install_toolchain(venv: Path, gcc: int) -> None:
    headers = [] if Path(ask(venv, "sysconfig.get_path('include')"), "Python.h").exists() else ["python3-dev"]
    trust = ["-o", f"Acquire::https::CaInfo={os.environ['SSL_CERT_FILE']}"] if "SSL_CERT_FILE" in os.environ else []
    # A layer that is cut short is thrown away, so dpkg need not sync each file.
    apt = ["apt-get", *trust, "-qq", "--no-install-recommends", "-o", "Dpkg::Options::=--force-unsafe-io"]
    run(*apt, "update")
    run(*apt, "install", *TOOLCHAIN, *headers)
    if gcc:
        install_gcc(apt, f"g++-{gcc}")
    run("apt-get", "clean")  # a parent made by debootstrap would keep every download
    shutil.rmtree("/var/lib/apt/lists")
    os.makedirs("/var/lib/apt/lists/partial")


def install_gcc(apt: list[str], package: str) -> None:
    """Where there is none, the compile says so and takes the system's."""
    mirrors = output_of("apt-get", "indextargets", "--format", "$(REPO_URI)", f"Codename: {DEBIAN}").split()
    if output_of("apt-cache", "search", "--names-only", f"^{re.escape(package)}$"):
        run(*apt, "install", package)
    elif mirrors:
        source = Path(f"/etc/apt/sources.list.d/{NEXT_DEBIAN}.list")
        source.write_text(f"deb {mirrors[0]} {NEXT_DEBIAN} main\n")
        run(*apt, "update")
        run(*apt, "install", "--target-release", NEXT_DEBIAN, package)
        source.unlink()


def options_for(request: dict[str, Any], venv: Path) -> list[str]:
    # A package comes from PyTorch's index if that has a fitting version, whatever other indexes offer.
    options = ["--python", str(venv / "bin/python"), "--index-strategy=unsafe-first-match"]
    if not request.get("dependencies", True):
        options.append("--no-deps")
    if request.get("wheels_only"):
        options.append("--only-binary=:all:")
    return options


def download(uv: str, venv: Path, request: dict[str, Any], folder: str) -> None:
    """uv says what is missing, and pip saves it. A source package, which only the user can name, becomes a wheel."""
    env, packages = request.get("env", {}), request["packages"]
    plan = output_of(uv, "pip", "install", "--dry-run", *options_for(request, venv), "--", *packages, env=env)
    if missing := re.findall(r"^ \+ (\S+==\S+)$", plan, re.MULTILINE):
        pip = [f"{UV_HOME}/bin/pip", f"--python={venv}/bin/python", "--disable-pip-version-check", "--no-cache-dir"]
        options = ["--no-deps", "--progress-bar=off", *["--only-binary=:all:"] * bool(request.get("wheels_only"))]
        indexes = " ".join(re.sub(r"^[\w.-]+=", "", url) for url in os.environ.get("UV_INDEX", "").split())
        run(*pip, "wheel", *options, "--wheel-dir", folder, *missing, env={**env, "PIP_EXTRA_INDEX_URL": indexes})


def install(uv: str, venv: Path, request: dict[str, Any], downloads: str | None) -> None:
    options = options_for(request, venv)
    if replaced := request.get("replaces"):
        run(uv, "pip", "uninstall", "--python", venv / "bin/python", replaced)
        options.append("--no-cache")  # a cached wheel may have been compiled with other flags
    if downloads:
        options += ["--offline", "--no-index", "--find-links", downloads]
    run(uv, "pip", "install", *options, "--", *request["packages"], env=request.get("env"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--in-image", action="store_true")
    parser.add_argument("--uv")
    parser.add_argument("--download", metavar="FOLDER")
    parser.add_argument("--offline", metavar="FOLDER")
    parser.add_argument("venv", type=Path)
    parser.add_argument("step", type=Path)
    arguments = parser.parse_args()
    uv = set_up_image() if arguments.in_image else arguments.uv
    os.environ.update(UV_NO_CONFIG="1", UV_NO_PROGRESS="1")
    os.environ.setdefault("UV_HTTP_TIMEOUT", "300")
    os.environ.setdefault("UV_COMPILE_BYTECODE", "1")
    os.chdir(arguments.step)
    step = json.loads(Path("step.json").read_text())
    if "python" in step:
        is_own = step["python"] == "{}.{}".format(*sys.version_info)
        run(uv, "venv", "--quiet", "--python", sys.executable if is_own else step["python"], arguments.venv)
    if step.get("toolchain") and arguments.in_image:
        install_toolchain(arguments.venv, step.get("gcc", 0))
    for request in step.get("installs", []):
        if arguments.download:
            download(uv, arguments.venv, request, arguments.download)
        else:
            install(uv, arguments.venv, request, arguments.offline)
    # On the host, this is all that stands between these wheels and the indexes' logins.
    for name in list(filter(ROUTES_TO_AN_INDEX.fullmatch, os.environ)):
        del os.environ[name]
    for request in [] if arguments.download else step.get("unreviewed", []):
        install(uv, arguments.venv, {**request, "dependencies": False}, arguments.offline)


if __name__ == "__main__":
    main()
