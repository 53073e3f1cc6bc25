"""The folder that turns a wheel's environment into a patched one."""

import json
import shutil
from pathlib import Path

from runner.builds.patch.paths import places_in_wheel
from runner.builds.patch.tree import SourceTree
from runner.environments.base import Environment
from runner.environments.patch.library import PatchLibrary
from runner.model.build import Overlay
from runner.services.repository import Repository
from runner.settings import asset_dir


def write_step(folder: Path, overlay: Overlay | None, library: PatchLibrary | None, builder: Environment) -> None:
    files = folder / "files"
    (files / "torch/lib").mkdir(parents=True)
    shutil.copy(asset_dir("docker") / "overlay.py", folder)
    removed = [place for path in overlay.removed for place in places_in_wheel(path)] if overlay else []
    (folder / "removed.json").write_text(json.dumps(removed))
    if overlay:
        repository = Repository(overlay.repository)
        tree = SourceTree(repository, repository.resolve(overlay.commit))
        for path, content in tree.read(overlay.files).items():
            for place in places_in_wheel(path):
                (files / place).parent.mkdir(parents=True, exist_ok=True)
                (files / place).write_bytes(content)
    if library:
        library.write(files / "torch/lib", builder)
        shutil.copy(Path(__file__).with_name("loader.py"), files / "torch_ab_patch.py")
        (files / "torch_ab_patch.pth").write_text("import torch_ab_patch\n")
