"""Lays the files of this script's folder over the packages of the Python that runs it. Standard library only."""

import compileall
import json
import shutil
import sysconfig
from pathlib import Path


def remove(target: Path) -> None:
    """Never written in place: the wheel's own environment shares the file by a hard link."""
    for stale in (target, *target.parent.glob(f"__pycache__/{target.stem}.*.pyc")):
        stale.unlink(missing_ok=True)


def main() -> None:
    step, site_packages = Path(__file__).resolve().parent, Path(sysconfig.get_path("platlib"))
    for name in json.loads((step / "removed.json").read_text()):
        remove(site_packages / name)
        # An empty folder could still be imported.
        for folder in (site_packages / name).parents:
            if not folder.is_dir() or any(entry.name != "__pycache__" for entry in folder.iterdir()):
                break
            shutil.rmtree(folder)
    for source in (step / "files").rglob("*"):
        if source.is_file():
            target = site_packages / source.relative_to(step / "files")
            target.parent.mkdir(parents=True, exist_ok=True)
            remove(target)
            shutil.copyfile(source, target)
            compileall.compile_file(target, quiet=2)  # a file that does not compile is for the import to report


if __name__ == "__main__":
    main()
