"""What is installed beside torch: numpy, Pillow, torchvision and whatever `--with` adds."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from runner.builds import published, source
from runner.builds.catalog import Catalog, DoesNotFit
from runner.builds.model import Build, Package, Source
from runner.builds.platform import Platform
from runner.builds.spec import check_ref
from runner.errors import InputError, ServiceError, listing
from runner.matrix.model import COMPILER
from runner.text import without_credentials

# Before this, torch needs numpy 1 and the `pkg_resources` of an older setuptools.
_FIRST_MODERN_TORCH = Version("2.3.0.dev0")


@dataclass
class Extras:
    requirements: dict[str, Requirement] = field(default_factory=dict)
    vision_ref: str = ""
    compiler: bool = False

    @classmethod
    def parse(cls, texts: Iterable[str]) -> "Extras":
        """A later entry for a package replaces an earlier one, unless it adds nothing."""
        extras = cls()
        for text in map(str.strip, texts):
            if text == COMPILER:
                extras.compiler = True
            elif match := re.fullmatch(r"torchvision\s*@\s*(\S*)", text):
                extras.vision_ref = check_ref(without_credentials(match[1]))
            else:
                requirement = _requirement(text)
                name = canonicalize_name(requirement.name)
                if requirement.specifier or name not in extras.requirements:
                    extras.requirements[name] = requirement
        return extras

    @property
    def needs_matching_vision(self) -> bool:
        asked = self.requirements.get("torchvision")
        return asked is not None and not self.vision_ref and not _is_pinned(asked)


def _requirement(text: str) -> Requirement:
    remedy = "Write it as in pillow-simd, torchvision==0.16.0 or torchvision@SHA."
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        raise InputError(f"'{without_credentials(text)}' is not a requirement.", remedy) from None
    if requirement.url:
        raise InputError(f"{requirement.name} must come from the package index, not from a URL.", remedy)
    if canonicalize_name(requirement.name) == "torch":
        raise InputError(f"'{text}' would replace the torch that is to be measured.", "Give it as the spec.")
    return requirement


def _is_pinned(requirement: Requirement) -> bool:
    return any(clause.operator in ("==", "===") for clause in requirement.specifier)


def is_old_torch(build: Build, catalog: Catalog) -> bool:
    version = build.torch
    if version is None and build.commit:
        version = (catalog.torch_repository.read(build.commit, "version.txt") or b"").decode(errors="replace")
    try:
        return Version(version or "") < _FIRST_MODERN_TORCH
    except InvalidVersion:
        return False


@dataclass(frozen=True)
class Companions:
    """Completes the recipes of one run, giving every side the same versions where it can."""

    catalog: Catalog
    platform: Platform
    any_old_torch: bool
    flags: dict[str, str]
    # With no matrix to say whether torchvision is needed, it comes along if there is a wheel.
    vision_if_available: bool

    def add_to(self, build: Build, extras: Extras) -> Build:
        assert build.recipe
        vision, vision_version = self._vision(build, extras)
        asked = {name: str(wanted) for name, wanted in extras.requirements.items() if name != "torchvision"}
        packages = {"setuptools": "setuptools<70" if is_old_torch(build, self.catalog) else "setuptools"}
        for name, bound in (("numpy", "<2" if self.any_old_torch else ""), ("pillow", "")):
            if not getattr(extras.requirements.get(name), "specifier", None):
                asked.pop(name, None)
                packages[name] = self._newest(name, bound)
        if vision:
            packages["requests"] = "requests"  # torchvision is installed without its dependencies
        packages.update(asked)
        if "pillow-simd" in packages:
            del packages["pillow"]
        compiles_vision = isinstance(vision, Source)
        recipe = build.recipe.model_copy(
            update={
                "torchvision": vision,
                "packages": tuple(sorted(packages.values())),
                "toolchain": build.recipe.toolchain or extras.compiler or compiles_vision or "pillow-simd" in packages,
                "cuda_toolkit": self.catalog.cuda_version if compiles_vision else build.recipe.cuda_toolkit,
            }
        )
        return build.model_copy(update={"recipe": recipe, "torchvision": vision_version})

    def _newest(self, project: str, bound: str) -> str:
        for wheel in self.catalog.default_index.wheels(project):
            is_wanted = not wheel.yanked and not wheel.version.is_prerelease and wheel.version in SpecifierSet(bound)
            if is_wanted and wheel.fits(self.platform):
                return f"{project}=={wheel.version}"
        raise DoesNotFit(f"{project}{bound} has no wheel for {self.platform}.")

    def _vision(self, build: Build, extras: Extras) -> tuple[Package | None, str | None]:
        asked = extras.requirements.get("torchvision")
        if extras.vision_ref:
            return self._compiled_vision(self.catalog.vision_repository.resolve(extras.vision_ref))
        if asked is not None and _is_pinned(asked):
            return self._pinned_vision(build, asked)
        if build.torch is None:
            return self._vision_of_the_day(build) if asked else (None, None)
        if asked is None and not self.vision_if_available:
            return None, None
        try:
            wheel = published.matching_vision(Version(build.torch), self.catalog, self.platform)
        except ServiceError:
            if asked:
                raise
            wheel = None
        if asked and not (wheel and asked.specifier.contains(wheel.version, prereleases=True)):
            raise DoesNotFit(
                f"torch {build.torch} has no matching {asked} for {self.platform}.",
                "Choose another build, or name one with --with torchvision==VERSION or torchvision@SHA.",
            )
        return (published.vision_package(wheel), str(wheel.version)) if wheel else (None, None)

    def _pinned_vision(self, build: Build, asked: Requirement) -> tuple[Package, str]:
        is_nightly = ".dev" in str(asked.specifier)
        index = self.catalog.nightly_index if is_nightly else self.catalog.release_index
        listed = index.wheels("torchvision")
        wheels = [wheel for wheel in listed if asked.specifier.contains(wheel.version, prereleases=True)]
        if not wheels:
            versions = listing(dict.fromkeys(wheel.version.public for wheel in listed))
            raise InputError(f"The index has no {asked}.", f"Versions that exist: {versions}.")
        wheel = next((wheel for wheel in wheels if wheel.fits(self.platform)), None)
        if wheel is None:
            raise DoesNotFit(f"{asked} has no wheel for {self.platform}.")
        required = wheel.torch_requirement()
        if (build.route in ("release", "nightly") or (build.route == "patch" and not build.change)) and required:
            if not required.contains(build.torch or "", prereleases=True):
                raise InputError(
                    f"{asked} needs torch{required}, but {build.spec} is torch {build.torch}.",
                    "Pin it for one side with --base-with or --head-with, or compile it: torchvision@SHA.",
                )
            return published.vision_package(wheel), str(wheel.version)
        return wheel.file, str(wheel.version)

    def _vision_of_the_day(self, build: Build) -> tuple[Package, str]:
        """No wheel is sure to load into a compiled torch, so torchvision is compiled too."""
        date = self.catalog.torch_repository.git("log", "-1", "--format=%cI", build.commit or "")
        vision = self.catalog.vision_repository
        tip = vision.main_branch()
        return self._compiled_vision(vision.git("rev-list", "-1", "--first-parent", f"--before={date}", tip) or tip)

    def _compiled_vision(self, commit: str) -> tuple[Package, str]:
        repository = self.catalog.vision_repository
        return source.vision_source(repository, commit, self.catalog.cuda_version, self.flags), commit
