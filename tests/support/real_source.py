"""A real torch wheel served as a nightly, beside a repository of its real source."""

import os
import subprocess
import sys
import zipfile

import requests

from support import needs
from support.git import Repo

RELEASE, NIGHTLY, DATE = "2.6.0", "2.6.0.dev20261201", "2026-12-01"
_ARCHIVE = f"pool/main/p/pytorch/pytorch_{RELEASE}+dfsg.orig.tar.xz"


def unpack(path, folder=""):
    """From Debian's archive, which is the release's tree without its submodules."""
    response = requests.get(f"{_debian_mirror().rstrip('/')}/{_ARCHIVE}", timeout=600)
    response.raise_for_status()
    chosen = ["--wildcards", f"*/{folder}"] if folder else []
    command = ["tar", "-xJ", "--no-same-owner", "--strip-components=1", *chosen]
    subprocess.run(command, input=response.content, cwd=path, check=True)
    return path / folder


def source_repository(path):
    repo = Repo(path)
    unpack(path)
    repo.git("add", "--all", "--force")
    repo.commit(message=f"The source of {RELEASE}")
    return repo


def publish_as_nightly(repo, folder):
    target = ("--python-version=3.11", "--only-binary=:all:", "--no-deps", "--no-cache-dir")
    download = [sys.executable, "-m", "pip", "download", "--quiet", *target, f"--dest={folder}", f"torch=={RELEASE}"]
    subprocess.run(download, check=True)
    (wheel,) = folder.glob("*.whl")
    _stamp_as_nightly(wheel, repo.cut_nightly(DATE))
    wheel.rename(folder / wheel.name.replace(RELEASE, NIGHTLY))


def _debian_mirror():
    if mirror := os.environ.get("MIRROR"):
        return mirror
    command = [needs.program("apt-get"), "indextargets", "--no-release-info", "--format", "$(REPO_URI)"]
    known = [url for url in subprocess.check_output(command, text=True).split() if url.endswith("/debian/")]
    return known[0] if known else needs.unavailable("apt knows no Debian mirror; set MIRROR to one")


def _stamp_as_nightly(wheel, commit):
    """New members are appended and the old ones left out of the directory, which spares packing a gigabyte."""
    with zipfile.ZipFile(wheel, "a") as archive:
        old = [
            member
            for member in archive.filelist
            if ".dist-info/" in member.filename or member.filename == "torch/version.py"
        ]
        contents = {member.filename: archive.read(member) for member in old}
        for member in old:
            archive.filelist.remove(member)
            del archive.NameToInfo[member.filename]
        contents["torch/version.py"] += f"__version__ = {NIGHTLY!r}\ngit_version = {commit!r}\n".encode()
        for name, content in contents.items():
            for prefix in ("torch-", "\nVersion: "):
                content = content.replace(f"{prefix}{RELEASE}".encode(), f"{prefix}{NIGHTLY}".encode())
            # triton is large, and nothing here uses it.
            content = b"".join(
                line for line in content.splitlines(True) if not line.startswith(b"Requires-Dist: triton")
            )
            archive.writestr(name.replace(RELEASE, NIGHTLY), content)
