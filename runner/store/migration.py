"""From format 1 to format 2, in memory. A file is rewritten only when its run goes on."""

import base64
from pathlib import PurePath
from typing import Any

from runner.cases import statement
from runner.cases.expand import Grid, expand
from runner.cases.matrix_file.document import Scalar, parse
from runner.cases.matrix_file.grid import name_inside, read_grid
from runner.cases.matrix_file.load import arguments_for
from runner.cases.matrix_file.values import value_of
from runner.model.experiment import FORMAT_1_METRICS, Options

_ORIGINS = {
    "release": "a release wheel",
    "nightly": "a nightly wheel",
    "wheel": "a given wheel",
    "source": "compiled from source",
    "image": "a given image",
    "python": "an existing interpreter",
}


def upgrade_experiment(old: dict[str, Any]) -> dict[str, Any]:
    """Format 1 has only the text of each matrix, so its cases are listed anew."""
    matrices = expand([_grid(matrix) for matrix in old["matrices"]], Options.model_validate(old["options"]))
    return {**upgrade_builds(old), "format": 2, "matrices": matrices, "metrics": FORMAT_1_METRICS}


def upgrade_builds(old: dict[str, Any]) -> dict[str, Any]:
    return {**old, "builds": [{**build, **_added_to(build)} for build in old["builds"]]}


def _added_to(build: dict[str, Any]) -> dict[str, Any]:
    route, spec = build["route"], build["spec"]
    local_wheel = f"wheel:{PurePath(spec.removeprefix('wheel:')).name}" * (route == "wheel" and "://" not in spec)
    return {
        "origin": _ORIGINS.get(route) or f"the wheel of {build['torch']}",
        "public_spec": "python:PATH" if route == "python" else local_wheel,
        "is_trusted": route in _ORIGINS and route != "source" and not any("@" in extra for extra in build["extras"]),
    }


def _grid(stored: dict[str, Any]) -> Grid:
    def read_file(entry: Scalar) -> bytes:
        return base64.b64decode(stored["files_base64"][name_inside(entry)])

    if not stored["given"]:
        keys = value_of(parse(stored["text"], stored["file"]))
        return statement.load(keys["stmt"], keys["setup"])[0]
    return read_grid(stored["text"], stored["file"], arguments_for(stored["given"]), stored["given"], read_file)
