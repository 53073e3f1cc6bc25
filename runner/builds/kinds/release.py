"""`2.1.0` and `stable`."""

import contextlib
import re

from packaging.version import Version

from runner.builds import published
from runner.builds.catalog import Catalog, DoesNotFit
from runner.builds.index import IndexUnreachable
from runner.builds.patch.wheel import KnownWheel
from runner.builds.spec import ReadyKind, Resolution, Spec
from runner.errors import InputError, listing
from runner.model.build import PinnedTorch


class Release(ReadyKind):
    name, forms = "release", "2.1.0, stable"
    can_be_bisected = is_published = True

    def parse(self, typed: str) -> Spec | None:
        match = re.fullmatch(r"stable|(?:v|torch==)?([0-9]{1,3}\.[0-9]{1,3}\.[0-9]{1,3})", typed)
        return Spec(typed, self, match[1] or "") if match else None

    def hint(self, typed: str) -> str:
        return f"A release has three parts, as in {typed}.0." if re.fullmatch(r"v?[0-9]+\.[0-9]+", typed) else ""

    def default_name(self, spec: Spec, pinned: PinnedTorch) -> str:
        return pinned.pinned_spec

    def resolve(self, spec: Spec, run: Resolution) -> PinnedTorch:
        known = published.releases(run.catalog)
        version = spec.value or next((version for version, wheel in known.items() if not wheel.yanked), "")
        if version not in known:
            near = [other for other in known if other.startswith(version.rpartition(".")[0] + ".")] or list(known)
            cause = f"There is no torch {version or 'release'} for {run.catalog.compute_platform} on the index."
            raise InputError(cause, f"Releases that exist: {listing(near) or 'none'}.")
        if wheel := published.releases(run.catalog, run.platform).get(version):
            pinned = published.pin_release(wheel, run.catalog, run.platform)
            return pinned if spec.value else pinned.replace(notes=_on_newer_releases(version, run.catalog))
        raise DoesNotFit(f"torch {version} has no wheel for {run.platform}.")

    def source(self, pinned: PinnedTorch, run: Resolution) -> KnownWheel | None:
        commit = run.catalog.torch_repository.find(f"refs/tags/v{pinned.pinned_spec}")
        file = published.releases(run.catalog, run.platform)[pinned.pinned_spec].file
        return KnownWheel(pinned, commit, file) if commit else None


def _on_newer_releases(version: str, catalog: Catalog) -> tuple[str, ...]:
    """The index of a CUDA version ends with the last release that was built for it."""
    with contextlib.suppress(IndexUnreachable):
        listed = catalog.default_index.wheels("torch") if catalog.cuda else []
        releases = [wheel.version for wheel in listed if not (wheel.version.is_prerelease or wheel.yanked)]
        if releases and (newest := max(releases)) > Version(version):
            return (f"`stable` is {version}, the last release for CUDA {catalog.cuda}. The newest is {newest}.",)
    return ()
