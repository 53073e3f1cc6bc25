"""Lays the files of this script's folder over the packages of the Python that runs it. Standard library only.

With an argument, it also writes what it changed to that file, as a layer of an image.
"""

from __future__ import annotations

import compileall
import json
import shutil
import sys
import sysconfig
import tarfile
from pathlib import Path


def with_bytecode(file: Path) -> list[Path]:
    bytecode = file.parent.glob(f"__pycache__/{file.stem}.*.pyc") if file.suffix == ".py" else ()
    return [path for path in (file, *bytecode) if path.exists()]


def remove(target: Path) -> list[Path]:
    """Never written in place: the wheel's own environment may share the file by a hard link."""
    stale = with_bytecode(target)
    for path in stale:
        path.unlink()
    return stale


def lay_over(step: Path, site_packages: Path) -> list[Path]:
    """Returns the paths that were written or removed."""
    touched = []
    for name in json.loads((step / "removed.json").read_text()):
        touched += remove(site_packages / name)
        # An empty folder could still be imported.
        for folder in (site_packages / name).parents:
            if not folder.is_dir() or any(entry.name != "__pycache__" for entry in folder.iterdir()):
                break
            shutil.rmtree(folder)
            touched.append(folder)
    for source in (step / "files").rglob("*"):
        if source.is_file():
            target = site_packages / source.relative_to(step / "files")
            target.parent.mkdir(parents=True, exist_ok=True)
            touched += remove(target)
            shutil.copyfile(source, target)
            compileall.compile_file(target, quiet=2)  # a file that does not compile is for the import to report
            touched += with_bytecode(target)
    return touched


def write_layer(touched: list[Path], archive: str) -> None:
    with tarfile.open(archive, "w") as layer:
        for path in sorted({part for file in touched for part in (file, *file.parents) if part.name}):
            if path.exists():
                layer.add(path, recursive=False)
            elif path.parent.exists():
                layer.addfile(tarfile.TarInfo(str(path.with_name(f".wh.{path.name}")).lstrip("/")))


if __name__ == "__main__":
    changes = lay_over(Path(__file__).resolve().parent, Path(sysconfig.get_path("platlib")))
    if sys.argv[1:]:
        write_layer(changes, sys.argv[1])
