"""The triton for a commit. `torch.compile` needs it on a GPU, and only a published wheel asks for it."""

import contextlib

from runner.builds.index import Index, IndexUnreachable, ListedWheel
from runner.builds.patch.paths import TRITON_FILES
from runner.builds.spec import Resolution
from runner.model.build import CiWheel, Recipe, Source

# Nightlies have had it under both names.
_PROJECTS = ("triton", "pytorch-triton")


def triton_for(recipe: Recipe, run: Resolution) -> tuple[list[str], str, tuple[str, ...]]:
    """Any requirement for it, the index that the recipe then needs, and a note if it is not the commit's own."""
    catalog, torch = run.catalog, recipe.torch
    if not (catalog.cuda_version and isinstance(torch, Source | CiWheel)):
        return [], recipe.index, ()
    repository = catalog.torch_repository
    version, pin = ((repository.read(torch.commit, f) or b"").decode(errors="replace").strip() for f in TRITON_FILES)
    for project in _PROJECTS:
        for wheel in _wheels(catalog.nightly_index, project, run):
            if (digits := (wheel.version.local or "").removeprefix("git")) and pin.startswith(digits):
                return [f"{project}=={wheel.version}"], catalog.nightly_index.url, ()
    missing = f"No index has the triton that {torch.commit[:10]} pins"
    for wheel in _wheels(catalog.default_index, "triton", run):
        if str(wheel.version) == version:
            return [f"triton=={version}"], recipe.index, (f"{missing}, so it has the release {version}.",)
    return [], recipe.index, (f"{missing}. For torch.compile, give one with --with.",)


def _wheels(index: Index, project: str, run: Resolution) -> list[ListedWheel]:
    with contextlib.suppress(IndexUnreachable):
        return index.wheels(project, run.platform)
    return []
