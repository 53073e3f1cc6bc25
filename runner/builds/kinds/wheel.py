"""`wheel:PATH-OR-URL`: a wheel that the user has, or an archive of PyTorch's CI."""

import os
from pathlib import Path

from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from runner.builds import wheels
from runner.builds.catalog import DoesNotFit
from runner.builds.published import nightly_date
from runner.builds.spec import ReadyKind, Resolution, Spec, local_path
from runner.errors import InputError
from runner.model.build import PinnedTorch, Recipe, commit_named_by
from runner.text import without_credentials


class Wheel(ReadyKind):
    name, forms = "wheel", "wheel:PATH-OR-URL"

    def parse(self, typed: str) -> Spec | None:
        spec = super().parse(typed)
        return spec or (Spec(without_credentials(typed), self, self.checked(typed)) if typed.endswith(".whl") else None)

    def trusts(self, spec: Spec) -> bool:
        return "://" not in spec.value

    def checked(self, value: str) -> str:
        if value.startswith(("http://", "https://")):
            return value
        if not os.path.isfile(local_path(value)):
            raise InputError(f"The wheel {value} does not exist.", "Give a file or an http(s) URL.")
        return str(local_path(value))

    def resolve(self, spec: Spec, run: Resolution) -> PinnedTorch:
        wheel = run.once(spec, lambda: wheels.adopt(spec.value))
        try:
            project, version, *_ = parse_wheel_filename(wheel.filename)
        except InvalidWheelFilename:
            raise InputError(f"{wheel.filename} is not a wheel's name.", "Give it back its original name.") from None
        if project != "torch":
            raise InputError(f"{wheel.filename} is a wheel of {project}.", "Give a wheel of torch.")
        if not run.platform.accepts(wheel.filename):
            remedy = "Give a wheel for this platform, and for a Python that the other builds have too."
            raise DoesNotFit(f"{wheel.filename} does not fit {run.platform}.", remedy)
        stated = wheels.stated_commit(wheels.read_member(wheels.fetch(wheel), "torch/version.py"))
        # Only a CUDA nightly depends on packages that the default index lacks.
        index = run.catalog.nightly_index.url if nightly_date(version) and run.catalog.device == "cuda" else ""
        # A wheel that PyTorch has not published links to the system's libgomp and the like.
        toolchain = version.is_prerelease and not nightly_date(version)
        return PinnedTorch(
            route=self.name,
            origin="a given wheel",
            pinned_spec=spec.text,
            public_spec="" if "://" in spec.value else f"wheel:{Path(spec.value).name}",
            torch=str(version),
            commit=commit_named_by(str(version), stated),
            git_version=stated,
            recipe=Recipe(python=run.platform.python, torch=wheel, index=index, toolchain=toolchain),
        )
