"""What a project's files say of it. `setup.py` is parsed for its plain values, and never run."""

import ast
import configparser
import contextlib
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli
from packaging.utils import InvalidName, canonicalize_name

from runner.errors import InputError
from runner.text import one_line


@dataclass(frozen=True)
class Project:
    """A value that only the build can tell is empty."""

    name: str
    version: str
    python: str
    requirements: list[str]
    # The requirements of each extra. None if the extras are not known.
    optional: dict[str, list[str]] | None
    build_requirements: list[str]
    # The modules, packages and extensions that it lists, and the folder that they are in.
    listed_modules: list[str]
    package_root: str


def read_project(paths: Mapping[str, Path], place: str) -> Project:
    def text(name: str) -> str:
        return paths[name].read_text("utf-8-sig", "replace") if name in paths else ""

    try:
        return _project(tomli.loads(text("pyproject.toml")), _setup_cfg(text("setup.cfg")) | _setup(text("setup.py")))
    except (tomli.TOMLDecodeError, configparser.Error) as error:
        file = "setup.cfg" if isinstance(error, configparser.Error) else "pyproject.toml"
        raise InputError(f"The {file} of {place} cannot be read: {error}", "Correct that file.") from None
    except (AttributeError, TypeError):
        cause = f"The pyproject.toml or setup.py of {place} has a value of the wrong type."
        raise InputError(cause, "Check it with `python -m build`.") from None


def checked_name(name: str) -> str:
    """It may be a stranger's, and goes into files that uv reads."""
    try:
        return name and canonicalize_name(name.strip(), validate=True)
    except InvalidName:
        raise InputError(
            f"'{one_line(name, 80)}' is not a project's name.", "Use letters, digits and dashes."
        ) from None


def _project(toml: dict[str, Any], setup: dict[str, Any]) -> Project:
    project, tools = toml.get("project", {}), toml.get("tool", {})
    poetry, setuptools = tools.get("poetry", {}), tools.get("setuptools", {})
    optional = project.get("optional-dependencies", setup.get("extras_require"))
    if optional is None and project and "optional-dependencies" not in project.get("dynamic", ()):
        optional = {}
    listed = (setuptools.get("py-modules"), setuptools.get("packages"), *map(setup.get, ("py_modules", "packages")))
    return Project(
        name=checked_name(project.get("name") or poetry.get("name") or setup.get("name") or ""),
        version=one_line(str(project.get("version") or setup.get("version") or ""), 60),
        python=str(project.get("requires-python") or setup.get("python_requires") or ""),
        requirements=_lines(project.get("dependencies", setup.get("install_requires"))),
        optional=optional and {canonicalize_name(extra): _lines(texts) for extra, texts in optional.items()},
        build_requirements=_lines(toml.get("build-system", {}).get("requires")) + _lines(setup.get("setup_requires")),
        listed_modules=[name for names in (*listed, setup.get("extensions")) for name in _lines(names)],
        package_root=str((setuptools.get("package-dir") or setup.get("package_dir") or {}).get("", "")),
    )


def _lines(value: object) -> list[str]:
    texts = value.splitlines() if isinstance(value, str) else value if isinstance(value, list | tuple) else ()
    return [line for line in (str(text).strip() for text in texts) if line]


def _setup_cfg(text: str) -> dict[str, Any]:
    (parser := configparser.RawConfigParser(strict=False)).read_string(text)
    stated = (item for name in ("metadata", "options") if name in parser for item in parser[name].items())
    values: dict[str, Any] = {key: value for key, value in stated if not value.startswith(("attr:", "file:", "find"))}
    values.pop("package_dir", None)
    if "options.extras_require" in parser:
        values["extras_require"] = dict(parser["options.extras_require"])
    return values


def _setup(text: str) -> dict[str, Any]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            nodes = list(ast.walk(ast.parse(text)))
    except (SyntaxError, ValueError, RecursionError):  # the build's Python may be newer, and will say if it is wrong
        return {}
    constants, values = _constants(nodes), dict[str, Any](extensions=[])
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        function = getattr(call.func, "id", getattr(call.func, "attr", ""))
        arguments = {"name": call.args[0]} if call.args else {}
        for key, node in (arguments | {word.arg: word.value for word in call.keywords if word.arg}).items():
            with contextlib.suppress(ValueError, TypeError):
                if function == "setup":
                    values[key] = ast.literal_eval(constants.get(getattr(node, "id", ""), node))
                elif function.endswith("Extension") and key == "name":
                    values["extensions"].append(ast.literal_eval(node))
    return values


def _constants(nodes: list[ast.AST]) -> dict[str, ast.expr]:
    """The variables that are set once, and on which no method is called or item set."""
    names = [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
    names += [getattr(node.value, "id", "") for node in nodes if isinstance(node, ast.Attribute | ast.Subscript)]
    assigned = ((node.targets[0], node.value) for node in nodes if isinstance(node, ast.Assign))
    return {name.id: value for name, value in assigned if isinstance(name, ast.Name) and names.count(name.id) == 1}
