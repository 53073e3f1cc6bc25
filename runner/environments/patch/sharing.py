"""A variable that the wheel hides is no obstacle to a patch that recompiles all the files which use it."""

import re
from collections.abc import Sequence

from runner.builds.patch import paths
from runner.builds.patch.scope import users_of
from runner.builds.patch.selection import Hardware
from runner.builds.patch.tree import SourceTree

_REFUSAL = re.compile(
    r"(?P<file>\S+) (shares the variable|needs) (?P<variable>.+)( with other files|, which the wheel does not offer)"
)
# Only there is C++ patched in, and only a CPU file can be recompiled.
_HARDWARE = Hardware("cpu", "x86_64")


def companions_for(reason: str, recompiled: Sequence[str], tree: SourceTree) -> dict[str, set[str]]:
    """From the file that a refusal names to the other users of the headers that declare its variable.

    This only proposes them. The next link shows whether those are all the users.
    """
    refusal = _REFUSAL.match(reason)
    if not refusal:
        return {}
    file, name = refusal["file"], re.findall(r"\w+", refusal["variable"])[-1]
    headers = tree.read(path for path in tree.included_by(file) if path.startswith(paths.NATIVE) and path != file)
    declaring = [path for path, text in headers.items() if re.search(rf"\b{name}\b".encode(), text)]
    users = set().union(*(users_of(header, (tree,), _HARDWARE) for header in declaring))
    others = set(filter(paths.is_compiled, users)) - set(recompiled)
    return {file: others} if others else {}
