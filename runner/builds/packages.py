"""Completes the recipes of a run with all that is installed beside torch."""

import contextlib
from collections.abc import Sequence

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from runner.builds import published, source, wheels
from runner.builds.catalog import Catalog, DoesNotFit
from runner.builds.extras import Extras
from runner.builds.lock import Needs, lock_together
from runner.builds.options import BuildOptions
from runner.builds.spec import Resolution, Spec
from runner.builds.triton import triton_for
from runner.builds.vision import choose_vision
from runner.model.build import CiWheel, Library, PinnedTorch, Recipe, Source, WheelFile

# A torch whose recipe is complete, and the version of its torchvision.
WithVision = tuple[PinnedTorch, str | None]
# Before this, torch needs numpy 1 and the `pkg_resources` of an older setuptools.
_FIRST_MODERN_TORCH = Version("2.3.0.dev0")
# Of a commit's requirements.txt, what its wheel will ask for.
_AT_RUN_TIME = ("filelock", "fsspec", "jinja2", "networkx", "sympy", "typing-extensions")


def with_packages(
    sides: Sequence[tuple[Spec, PinnedTorch, Extras]], run: Resolution, options: BuildOptions
) -> list[WithVision]:
    numpy = "numpy<2" if any(_is_old(torch, run.catalog) for _, torch, _ in sides) else "numpy"
    drafts: dict[int, tuple[PinnedTorch, Recipe, str | None]] = {}
    needs = []
    for position, (spec, torch, extras) in enumerate(sides):
        if torch.recipe is None:
            continue
        vision, version = choose_vision(spec, torch, extras, run, options)
        basics = (numpy, "pillow", "setuptools<70" if _is_old(torch, run.catalog) else "setuptools")
        chosen = frozenset((name, str(wanted)) for name, wanted in extras.requirements.items() if wanted.specifier)
        packages = {Requirement(text).name: text for text in (*basics, *["requests"] * bool(vision))}
        triton, index, notes = triton_for(torch.recipe, run)
        notes *= not any("triton" in name for name in extras.requirements)
        packages |= {Requirement(text).name: text for text in triton}
        packages |= {n: str(r) for n, r in extras.requirements.items() if r.specifier or r.extras or n not in packages}
        packages.pop("torchvision", None)  # it is installed without its dependencies
        libraries = [_for_this_run(library, run, options) for library in extras.libraries]
        given = tuple(library.name for library in libraries)
        packages = {name: text for name, text in packages.items() if name not in given}
        others = (*(text for name, text in packages.items() if name != "pillow-simd"), *_needs_of(torch, run))
        others += tuple(text for library in libraries for text in library.requirements)
        needs.append(Needs(tuple(t for t in basics if t in packages.values()), others, chosen, index, given))
        is_compiled = isinstance(vision, Source) or any(library.is_native for library in libraries)
        held = [text for name, text in packages.items() if Requirement(text).specifier and name != "pillow-simd"]
        recipe = torch.recipe.replace(
            torchvision=vision,
            index=index,
            packages=[text for name, text in packages.items() if name != "pillow" or "pillow-simd" not in packages],
            toolchain=torch.recipe.toolchain or extras.compiler or is_compiled or "pillow-simd" in packages,
            cuda_toolkit=run.catalog.cuda_version if is_compiled else torch.recipe.cuda_toolkit,
            libraries=libraries,
            held=sorted(held) if libraries else (),
        )
        drafts[position] = torch.replace(notes=(*torch.notes, *notes)), recipe, version
    system = _common_system([recipe for _, recipe, _ in drafts.values()]) if run.target.linux_architecture else {}
    complete: list[WithVision] = [(torch, None) for _, torch, _ in sides]
    locks = lock_together(needs, run.platform)
    for (position, (torch, recipe, version)), lock in zip(drafts.items(), locks, strict=True):
        complete[position] = torch.replace(recipe=_locked(recipe, lock).replace(**system)), version
    return complete


def _common_system(recipes: Sequence[Recipe]) -> dict[str, object]:
    """A toolkit brings another parent image and Python, and a newer GCC another C library. So all sides get them."""
    toolkit, gcc = max((r.cuda_toolkit for r in recipes), default=""), max((r.gcc for r in recipes), default=0)
    return {"cuda_toolkit": toolkit, **({"gcc": gcc, "toolchain": True} if gcc else {})}


def _for_this_run(library: Library, run: Resolution, options: BuildOptions) -> Library:
    if library.wheel and not run.platform.accepts(library.wheel.filename):
        remedy = "Give a wheel for this platform and Python, or the library's folder."
        raise DoesNotFit(f"{library.wheel.filename} does not fit {run.platform}.", remedy)
    with contextlib.suppress(InvalidSpecifier):  # the build says what is wrong with it
        if not any(SpecifierSet(library.python).contains(f"{run.platform.python}.{patch}") for patch in (0, 99)):
            raise DoesNotFit(f"{library.name} needs Python {library.python}, not {run.platform.python}.")
    flags = source.extension_flags(run, options.flags) if library.is_native else options.flags
    return library if library.wheel else library.replace(flags=flags)


def _locked(recipe: Recipe, versions: dict[str, str]) -> Recipe:
    pins = {name: f"{name}=={version}" for name, version in versions.items()}
    # torchvision is compiled against this numpy, and `runner build` prints these two.
    shown = {"numpy": pins.get("numpy"), "numpy<2": pins.get("numpy"), "pillow": pins.get("pillow")}
    return recipe.replace(packages=sorted(shown.get(text) or text for text in recipe.packages), locked=[*pins.values()])


def _needs_of(torch: PinnedTorch, run: Resolution) -> list[str]:
    package = torch.recipe and torch.recipe.torch
    if isinstance(package, Source | CiWheel):
        listed = source.requirements_in(run.catalog.torch_repository, package.commit, "requirements.txt")
        return [str(wanted) for wanted in listed if canonicalize_name(wanted.name) in _AT_RUN_TIME]
    if isinstance(package, WheelFile) and not package.url:
        return list(map(str, wheels.requirements(wheels.metadata(wheels.fetch(package)))))
    version = Version(torch.torch or "")
    on_the_index = published.index_for(version, run.catalog).wheels("torch", run.platform)
    return list(map(str, next(wheel for wheel in on_the_index if wheel.version == version).requirements()))


def _is_old(torch: PinnedTorch, catalog: Catalog) -> bool:
    if torch.torch or not torch.commit:
        return bool(torch.torch) and Version(torch.torch or "") < _FIRST_MODERN_TORCH
    version = source.stated_version(catalog.torch_repository, torch.commit)
    is_early = version is not None and version < _FIRST_MODERN_TORCH
    return is_early or source.needs_numpy_1(catalog.torch_repository, torch.commit)
