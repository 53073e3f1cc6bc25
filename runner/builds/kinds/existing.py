"""`image:NAME` and `python:PATH`, which are used as they are."""

import os
import re
import shutil

from runner.builds.spec import ReadyKind, Resolution, Spec
from runner.errors import InputError
from runner.model.build import PinnedTorch


class Image(ReadyKind):
    name, forms = "image", "image:NAME"
    only_backend = "docker"

    def checked(self, value: str) -> str:
        if not re.fullmatch(r"[A-Za-z0-9][\w./:@-]*", value):
            raise InputError(f"'{value}' is not an image name.", "Write it as in image:pytorch/pytorch:latest.")
        return value

    def resolve(self, spec: Spec, run: Resolution) -> PinnedTorch:
        return PinnedTorch(route=self.name, origin="a given image", pinned_spec=spec.text, target=spec.value)


class Python(ReadyKind):
    name, forms = "python", "python:PATH"
    only_backend = "local"

    def checked(self, value: str) -> str:
        path = os.path.expanduser(value)
        if found := shutil.which(os.path.join(path, "bin/python") if os.path.isdir(path) else path):
            return os.path.abspath(found)  # not resolved: a virtual environment is known by the link's own place
        raise InputError(f"{value} is not an executable file.", "Give a Python interpreter that has torch.")

    def resolve(self, spec: Spec, run: Resolution) -> PinnedTorch:
        origin, text = "an existing interpreter", spec.text
        return PinnedTorch(route=self.name, origin=origin, pinned_spec=text, public_spec=self.forms, target=spec.value)
