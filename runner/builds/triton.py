"""The triton for a commit. `torch.compile` needs it on a GPU, and only a published wheel asks for it."""

import contextlib

from runner.builds.index import Index, IndexUnreachable, ListedWheel
from runner.builds.spec import Resolution
from runner.model.build import CiWheel, Recipe, Source

# Nightlies have had it under both names.
_PROJECTS = ("triton", "pytorch-triton")


def triton_for(recipe: Recipe, run: Resolution) -> tuple[list[str], str]:
    """Any requirement for it, and the index that the recipe then needs."""
    catalog, torch = run.catalog, recipe.torch
    if not (catalog.cuda_version and isinstance(torch, Source | CiWheel)):
        return [], recipe.index
    version, pin = (
        (catalog.torch_repository.read(torch.commit, f".ci/docker/{name}") or b"").decode(errors="replace").strip()
        for name in ("triton_version.txt", "ci_commit_pins/triton.txt")
    )
    for project in _PROJECTS:
        for wheel in _wheels(catalog.nightly_index, project, run):
            if (digits := (wheel.version.local or "").removeprefix("git")) and pin.startswith(digits):
                return [f"{project}=={wheel.version}"], catalog.nightly_index.url
    for wheel in _wheels(catalog.default_index, "triton", run):
        if str(wheel.version) == version:
            return [f"triton=={version}"], recipe.index
    catalog.say_once(f"No index has the triton of {torch.commit[:10]}. For torch.compile, give one with --with.")
    return [], recipe.index


def _wheels(index: Index, project: str, run: Resolution) -> list[ListedWheel]:
    with contextlib.suppress(IndexUnreachable):
        return index.wheels(project, run.platform)
    return []
