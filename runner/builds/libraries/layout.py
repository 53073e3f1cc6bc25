"""What the names of a library's files say: which modules it gives, and whether it needs a compiler."""

import re
from collections.abc import Collection, Mapping
from pathlib import PurePosixPath

from runner.builds.libraries.entry import PROJECT_FILES
from runner.model.frozen import content_key
from runner.services.project import Project

_NATIVE = (".c", ".cc", ".cpp", ".cxx", ".cu", ".pyx", ".mm")
_HEADERS = (".h", ".hpp", ".cuh", ".pxd", ".inl", ".cmake", "CMakeLists.txt")
# As setuptools does, these are not taken for part of the library unless the project names them.
_BESIDE = re.compile(r"(tests?|docs?|examples?|bench(marks?)?|scripts?|tools|tutorials?|notebooks|results|ci)(/|$)")
_WHEEL_DATA = re.compile(r"[^/]+\.data/(purelib|platlib)/")


def is_native(names: Collection[str]) -> bool:
    return any(name.endswith(_NATIVE) and not _BESIDE.match(name) for name in names)


def importable_in_source(names: Collection[str], project: Project) -> dict[str, str]:
    """From each file that lies in one of the library's modules to its name once it is installed."""
    own = {name.partition(".")[0] for name in (*project.listed_modules, project.name.replace("-", "_"))}
    found: dict[str, str] = {}
    for root in dict.fromkeys(("src", "python", "lib", project.package_root.strip("./"), "")):
        prefix = f"{root}/" if root else ""
        if f"{prefix}__init__.py" in names and root:
            continue
        inside = [name.removeprefix(prefix) for name in names if name.startswith(prefix)]
        code = [name for name in inside if name.endswith(".py")]
        if root and root in ("src", project.package_root):
            modules = {_module(name) for name in code}
        else:
            packages = (name for name in code if name == f"{_module(name)}/__init__.py" and not _BESIDE.match(name))
            modules = set(map(_module, packages)) | (own & set(map(_module, code)))
        found |= {prefix + name: name for name in inside if _module(name) in modules and _is_in_a_module(name)}
    return found


def importable_in_wheel(names: Collection[str]) -> dict[str, str]:
    installed = {name: _WHEEL_DATA.sub("", name) for name in names if not name.endswith("/")}
    return {name: target for name, target in installed.items() if _is_in_a_module(target)}


def modules_of(installed: Collection[str]) -> set[str]:
    return set(map(_module, installed))


def code_key(digests: Mapping[str, str], importable: Mapping[str, str]) -> str:
    """Equal for two copies that differ only in such files as a README or a matrix."""
    code = {target: digests[name] for name, target in importable.items()}
    if is_native(digests):
        code |= {name: digests[name] for name in digests if name.endswith((*_NATIVE, *_HEADERS, *PROJECT_FILES))}
    return content_key(code if importable else dict(digests))


def _module(name: str) -> str:
    return re.split(r"[/.]", name, maxsplit=1)[0]


def _is_in_a_module(name: str) -> bool:
    first, *rest = PurePosixPath(name).parts
    return first.isidentifier() if rest else first.endswith((".py", ".so")) and _module(first).isidentifier()
