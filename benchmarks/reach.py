"""How many of PyTorch's operator files can take the patch route: each is recompiled, linked, loaded and proved."""

import argparse
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath

from runner.builds.patch.tree import SourceTree
from runner.environments.backends import HOST, Backends
from runner.environments.base import Environment
from runner.environments.host import this_machine
from runner.environments.log import build_log
from runner.environments.patch.library import PatchLibrary, PatchRefused
from runner.environments.patch.step import write_step
from runner.environments.provision import provision
from runner.errors import BuildError
from runner.model.build import Recipe, Recompiled
from runner.scratch import cache_dir, scratch_dir
from runner.services.repository import Repository
from runner.store.pins import Pins
from runner.text import slug

_FOLDERS = ("aten/src/ATen/native", "aten/src/ATen/native/cpu")
_PROVE = "import torch, torch_ab_patch; assert torch.ones(9).cumsum(0).sum() == 45; print(torch_ab_patch.facts())"


class _Unoptimised(PatchLibrary):
    def flags(self) -> dict[str, list[str]]:
        return {capability: [*flags, "-O0"] for capability, flags in super().flags().items()}


def obstacle(recipe: Recipe, wheel: Environment, kind: type[PatchLibrary]) -> str:
    """Empty if the file can take the route."""
    assert recipe.recompiled
    backend, key = Backends()[HOST], f"reach-{slug(recipe.recompiled.files[0])}"
    log_path = cache_dir("logs") / f"{key}.log"
    try:
        with scratch_dir() as step:
            write_step(step, None, kind(recipe, backend, log_path), wheel)
            with build_log(log_path, "Patching the wheel", "overlay", backend.name) as log:
                backend.builder.derive(key, wheel, key, step, log)
    except BuildError as error:
        return error.reason if isinstance(error, PatchRefused) else error.cause
    patched = backend.cache.use(key)
    result = subprocess.run([patched.reference, "-c", _PROVE], capture_output=True, text=True)
    shutil.rmtree(patched.home)
    return "" if "'replaced'" in result.stdout else f"it does not load: {result.stderr[-300:]}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="a git repository whose HEAD is the release's source")
    parser.add_argument("--release", default="2.6.0")
    parser.add_argument("--optimised", action="store_true", help="with the real flags, which takes hours")
    parser.add_argument("--only", nargs="*", default=[""], help="the files whose paths contain one of these")
    arguments = parser.parse_args()
    pin = [sys.executable, "-m", "runner", "pin", "--backend=local", f"--build={arguments.release}", "--stmt=1"]
    (build,) = Pins.model_validate_json(subprocess.check_output(pin)).builds
    plain, wheel = build.recipe, provision(build, Backends()[HOST])
    assert plain
    repository = Repository(str(arguments.checkout.resolve()))
    tree = SourceTree(repository, repository.resolve("HEAD"))
    files = [p for p in tree.entries if p.endswith(".cpp") and str(PurePosixPath(p).parent) in _FOLDERS]
    files = [file for file in files if any(part in file for part in arguments.only)]

    def attempt(file: str) -> str:
        patch = Recompiled(repository=repository.location, commit=tree.commit, wheel_commit=tree.commit, files=(file,))
        recipe = plain.replace(recompiled=patch)
        found = obstacle(recipe, wheel, PatchLibrary if arguments.optimised else _Unoptimised)
        print(f"{file}: {found or 'patched'}", flush=True)
        return found

    with ThreadPoolExecutor(len(this_machine().cpus)) as pool:
        refused = sum(map(bool, pool.map(attempt, files)))
    print(f"{len(files) - refused} of {len(files)} files can take the patch route ({1 - refused / len(files):.0%}).")


if __name__ == "__main__":
    main()
