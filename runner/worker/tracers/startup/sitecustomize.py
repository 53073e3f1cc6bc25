"""An interpreter that a traced case starts imports this from PYTHONPATH, and so joins the trace."""

import contextlib
import importlib
import importlib.machinery
import importlib.util
import os
import sys


def _join(package: str) -> None:
    sys.path.append(os.path.dirname(package))
    try:
        importlib.import_module(os.path.basename(package) + ".tracers.interpreters").join()
    finally:
        sys.path.remove(os.path.dirname(package))


def _run_the_hidden_one(own_folder: str) -> None:
    """The build or the user may have a `sitecustomize` too."""
    folders = [folder for folder in sys.path if folder != own_folder]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", folders)
    if spec and spec.loader:
        module = importlib.util.module_from_spec(spec)
        sys.modules["sitecustomize"] = module
        spec.loader.exec_module(module)


_FOLDER = os.path.dirname(__file__)
# The traced process may be gone, or this may be an unrelated Python that is too old.
with contextlib.suppress(Exception):
    _join(os.path.dirname(os.path.dirname(_FOLDER)))
_run_the_hidden_one(_FOLDER)
