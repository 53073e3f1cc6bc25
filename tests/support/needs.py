"""What a test needs of the machine. Without it the test skips and says why, except in CI, where it fails."""

import functools
import json
import os
import shutil

import pytest

from support.command import runner


def unavailable(reason):
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def program(*names):
    found = next(filter(None, map(shutil.which, names)), None)
    return found or unavailable(f"{names[0]} is not installed")


def engine():
    from runner.environments.backends import Backends
    from runner.errors import EngineError

    try:
        backend = Backends()["docker"]
    except EngineError as error:
        unavailable(error.cause)
    if reason := backend.builder.obstacle():
        unavailable(f"{reason} Run `make base-image`.")
    return backend.builder.api


@functools.cache
def real_torch(spec):
    return json.loads(runner("build", spec, "--backend=local", "--json").out)["environment"]
