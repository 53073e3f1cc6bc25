"""Builds that the user already has: a wheel, an image or an interpreter."""

from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from runner.builds import wheels
from runner.builds.catalog import Catalog, DoesNotFit
from runner.builds.model import Build, Recipe, WheelFile
from runner.builds.platform import Platform
from runner.builds.published import nightly_date
from runner.builds.spec import Spec
from runner.errors import InputError


def adopt_wheel(spec: Spec) -> WheelFile:
    wheel = wheels.adopt(spec.value)
    try:
        project = parse_wheel_filename(wheel.filename)[0]
    except InvalidWheelFilename:
        raise InputError(f"{wheel.filename} is not a wheel's name.", "Give it back its original name.") from None
    if project != "torch":
        raise InputError(f"{wheel.filename} is a wheel of {project}.", "Give a wheel of torch.")
    return wheel


def resolve_wheel(spec: Spec, wheel: WheelFile, catalog: Catalog, platform: Platform) -> Build:
    if not platform.accepts(wheel.filename):
        remedy = "Give a wheel for this platform, and for a Python that the other builds have too."
        raise DoesNotFit(f"{wheel.filename} does not fit {platform}.", remedy)
    version = parse_wheel_filename(wheel.filename)[1]
    commit = wheels.stated_commit(wheels.read_member(wheels.fetch(wheel), "torch/version.py"))
    is_official = not version.is_prerelease or bool(nightly_date(version))
    recipe = Recipe(
        python=platform.python,
        torch=wheel,
        # Only a CUDA nightly depends on packages that the default index lacks.
        index=catalog.nightly_index.url if nightly_date(version) and catalog.device == "cuda" else "",
        # Other wheels link to the system's libgomp and the like.
        toolchain=not is_official,
    )
    return Build(
        spec=spec.text,
        route="wheel",
        pinned_spec=spec.text,
        torch=str(version),
        commit=commit,
        git_version=commit,
        recipe=recipe,
    )


def resolve_existing(spec: Spec) -> Build:
    if spec.kind == "image":
        return Build(spec=spec.text, route="image", pinned_spec=spec.text, target=spec.value)
    return Build(spec=spec.text, route="python", backend="local", pinned_spec=spec.text, target=spec.value)
