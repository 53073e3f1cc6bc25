"""The headers of other projects that PyTorch compiles against and leaves out of its wheel."""

import contextlib
import re
import shutil
import zipfile
from pathlib import Path, PurePosixPath

from runner.builds import wheels
from runner.builds.index import Index
from runner.builds.patch.tree import SourceTree
from runner.environments.patch.flags import WheelFacts
from runner.errors import InputError, ServiceError
from runner.services import network
from runner.services.repository import Repository

_FBGEMM = "third_party/fbgemm"


def write_headers(included: set[str], wheel: WheelFacts, source: SourceTree, folder: Path) -> None:
    """What cannot be had is left out: the compiler then names the header, if it is really needed."""
    folder.mkdir()
    if wheel.mkl and any(re.match(r"mkl(_\w+)?\.h$", name) for name in included):
        _write_mkl(wheel.mkl, folder)
    if not wheel.has_fbgemm_headers and any(name.startswith("fbgemm/") for name in included):
        with contextlib.suppress(ServiceError, InputError):
            _write_fbgemm(source, folder)
        if not (folder / "fbgemm").exists():
            _declare_fbgemm(folder / "fbgemm")


def _write_mkl(version: str, folder: Path) -> None:
    listed = Index(network.default_index(), works_offline=True).wheels("mkl-include")
    fitting = [w for w in listed if str(w.version).startswith(f"{version}.") and re.search("linux.*_64", w.filename)]
    if fitting:
        with zipfile.ZipFile(wheels.fetch(fitting[-1].file)) as archive:
            for path in map(PurePosixPath, archive.namelist()):
                if (path.parent.name, path.suffix) == ("include", ".h"):
                    (folder / path.name).write_bytes(archive.read(str(path)))


def _write_fbgemm(source: SourceTree, folder: Path) -> None:
    """From the submodule of the wheel's own commit, so that no PR chooses what is fetched."""
    if _FBGEMM in source.entries and ".gitmodules" in source.entries:
        modules = f"--blob={source.commit}:.gitmodules"
        repository = Repository(source.repository.git("config", modules, f"submodule.{_FBGEMM}.url"))
        tree = SourceTree(repository, repository.resolve(source.entries[_FBGEMM].id))
        tree.write((path for path in tree.entries if path.startswith("include/fbgemm/")), folder)
        for headers in folder.glob("include/fbgemm"):
            headers.rename(folder / "fbgemm")


def _declare_fbgemm(folder: Path) -> None:
    folder.mkdir()
    shutil.copy(Path(__file__).with_name("fbgemm_declarations.h"), folder / "declarations")
    for name in ("Fbgemm.h", "FbgemmConvert.h", "Utils.h"):
        (folder / name).write_text('#include "declarations"\n')
