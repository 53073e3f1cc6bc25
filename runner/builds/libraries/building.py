"""What the build of a library's wheel needs: its environment, its variables, its files and its key in the cache."""

import io
import shutil
import tarfile
from pathlib import Path

from runner.builds.libraries.needs import asks_for, name_of
from runner.builds.libraries.pin import stored_file
from runner.builds.wheels import plain_requirements
from runner.model.build import Library, Recipe
from runner.model.frozen import content_key


def library_builder(recipe: Recipe, library: Library) -> Recipe:
    """It holds this side's own torch, and serves every edit of the library."""
    asked, pins = plain_requirements(library.build_requirements), []
    # The side's own versions suit its torch, so they are taken unless the project rules them out.
    for name, _, version in (pin.partition("==") for pin in recipe.locked):
        fits = all(wanted.specifier.contains(version) for wanted in asked if name_of(wanted) == name)
        pins += [f"{name}=={version}"] if fits and name in ("numpy", "setuptools") else []
    tools = ("build", "setuptools", "wheel", *["ninja"] * library.is_native)
    return recipe.unpatched().replace(
        torchvision=recipe.torchvision if asks_for(library.build_requirements, "torchvision") else None,
        packages=sorted({*tools, *pins, *library.build_requirements}),
        locked=(),
        libraries=(),
        held=(),
        builds_libraries=True,
    )


def library_key(recipe: Recipe, library: Library, system: str) -> str:
    builder = library_builder(recipe, library).without_locations()
    return content_key(library.content, library.commit, build_variables(library), builder, system)


def build_kind(library: Library) -> str:
    """Builds of one kind take about equally long."""
    return "extension" if library.is_native else "library"


def build_variables(library: Library) -> dict[str, str]:
    """The history stays behind, so a version that comes from git is handed over."""
    version = library.tagged_version + (f"+g{library.commit[:7]}" if library.commit else "")
    return {**({"SETUPTOOLS_SCM_PRETEND_VERSION": version} if library.tagged_version else {}), **library.flags}


def write_archive(library: Library, archive: Path) -> None:
    shutil.copyfile(stored_file(library), archive)
    with tarfile.open(archive, "a") as tar:
        # Above the source: `git rev-parse HEAD` finds it, and a setup.py that looks for a whole checkout does not.
        head = library.commit or "ref: refs/heads/main"
        added = {".git/HEAD": f"{head}\n".encode(), ".git/objects/.keep": b"", ".git/refs/.keep": b""}
        if asks_for(library.build_requirements, "setuptools-scm"):  # it would have listed all that git tracks
            added["source/MANIFEST.in"] = b"global-include *\n" + _manifest(stored_file(library))
        for name, content in added.items():
            member = tarfile.TarInfo(name)
            member.size, member.mtime = len(content), tar.getmembers()[0].mtime
            tar.addfile(member, io.BytesIO(content))


def _manifest(snapshot: Path) -> bytes:
    with tarfile.open(snapshot) as tar:
        stream = tar.extractfile("source/MANIFEST.in") if "source/MANIFEST.in" in tar.getnames() else None
        return stream.read() if stream else b""
