"""Settles each side's route. Some traps show only in compiled code or a download, and then the next one is taken."""

import logging
from collections.abc import Callable

from runner.builds import ci
from runner.console import confirm, notice
from runner.environments.base import Backend
from runner.environments.patch.capabilities import with_capabilities
from runner.environments.patch.compilers import CompilerUnavailable
from runner.environments.patch.library import AllCapabilitiesNeeded, PatchRefused
from runner.environments.provision import missing_keys, provision
from runner.errors import BuildError, listing
from runner.model.build import Build
from runner.workflows.preview import announce, will_compile_torch

_log = logging.getLogger(__name__)


def settle_routes(
    resolve: Callable[[dict[str, str]], list[Build]], backend: Backend, may_ask: bool = False
) -> list[Build]:
    """`resolve` takes the files that cannot be patched, each with its reason."""
    refused: dict[str, str] = {}
    tried: list[list[Build]] = []
    while True:
        builds = resolve(refused)
        announce(builds, backend)
        is_announced = not tried or any(will_compile_torch(earlier, backend) for earlier in tried)
        if may_ask and not is_announced and will_compile_torch(builds, backend):
            _ask_before_compiling()
        is_repeated = builds in tried
        tried.append(builds)
        try:
            for build in builds:
                if build.ci_wheel and build.ci_wheel.key in missing_keys(build.recipe, backend):
                    ci.fetch(build.ci_wheel)
            return compile_patches(builds, backend)
        except ci.UselessArchive as error:
            notice(f"{error.cause} This is taken instead:")
        except PatchRefused as refusal:
            if is_repeated or not refusal.has_a_way_round:
                files = {file for b in builds if b.recompiled for file in b.recompiled.files}
                named = [file for file in files if file in refusal.reason]
                refused.update(dict.fromkeys(named or files, refusal.reason))
                _log.info("The route patch is ruled out for %s.", listing(sorted(refused)))
            else:
                _log.info("The route patch is tried again, with another wheel or more files.")
            notice(f"{refusal.cause} The next route is taken instead:")


def _ask_before_compiling() -> None:
    if not confirm("That takes a full compile of PyTorch, which was not announced. Go on?"):
        remedy = "Run the command again to compile, or use --leave-out for the file that needs it."
        raise BuildError("The full compile was declined.", remedy)


def compile_patches(builds: list[Build], backend: Backend) -> list[Build]:
    try:
        return _compiled(builds, backend)
    except CompilerUnavailable as error:
        notice(f"Warning: {error.cause}\nThe system's compiler takes its place on both sides.")
        return _compiled(list(map(_with_system_compiler, builds)), backend)


def _compiled(builds: list[Build], backend: Backend) -> list[Build]:
    try:
        return _compiled_as_given(builds, backend)
    except AllCapabilitiesNeeded as error:
        notice(error.cause)
        return _compiled_as_given([with_capabilities(build, ()) for build in builds], backend)


def _compiled_as_given(builds: list[Build], backend: Backend) -> list[Build]:
    """Heads first: a head compiles the unchanged files too, beside its own, and a mistake in it shows sooner."""
    made = list(builds)
    for position, build in reversed(list(enumerate(builds))):
        if build.recompiled:
            try:
                made[position] = build.replace(from_cache=not provision(build, backend).is_new)
            except BuildError as error:
                if build.carried_onto and not isinstance(error, PatchRefused | AllCapabilitiesNeeded):
                    error.remedy += f"\nIf the change needs more than {build.carried_onto} has, use --exact."
                raise
    return made


def _with_system_compiler(build: Build) -> Build:
    if not (build.recipe and build.recipe.recompiled):
        return build
    recompiled = build.recipe.recompiled.replace(with_system_compiler=True)
    return build.replace(recipe=build.recipe.replace(recompiled=recompiled))
