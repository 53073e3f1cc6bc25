"""The keys of a matrix: from the YAML tree to a checked `Matrix`."""

import math
import re
from collections.abc import Callable, Collection
from pathlib import PurePath
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement

from runner.errors import listing, suggest
from runner.matrix import document, fields
from runner.matrix.condition import Condition
from runner.matrix.document import Mapping, Node, Scalar
from runner.matrix.labels import LabelTemplate
from runner.matrix.model import (
    COMPILER,
    DEVICES,
    MAX_CASES,
    SOLE_VARIANT,
    Matrix,
    MatrixSource,
    Variant,
    VariantPair,
    values_by_name,
)
from runner.matrix.values import identity, same_value, show, value_of

FORMAT = 1
MAX_THREADS = 4096
_STATEMENT_KEYS = ("stmt", "check", "output", "compiled")
_VARIANT_KEYS = (*_STATEMENT_KEYS, "setup", "when", "reference", "optional", "requires")
_MATRIX_KEYS = (
    *("name", "threads", "axes", "exclude", "label", "files", "requires", "env", "setup", *_STATEMENT_KEYS),
    *("variants", "compare", "tolerance", "format"),
)
_DTYPES = (
    *("bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"),
    *("float8", "float16", "bfloat16", "float32", "float64", "complex32", "complex64", "complex128"),
)

# Gives the name under which an entry of `files` is copied in, and its content.
FileReader = Callable[[Scalar], tuple[str, bytes]]


def read_matrix(text: str, file: str, read_file: FileReader) -> Matrix:
    root = fields.mapping(document.parse(text, file), "the matrix")
    # A key that starts with `x-` only holds anchors.
    fields.mapping(root, "the matrix", [*_MATRIX_KEYS, *(key for key in root.keys if key.startswith("x-"))])
    if "format" in root.entries and value_of(root.entries["format"]) != FORMAT:
        raise root.entries["format"].error(f"this release reads matrix format {FORMAT}.", "Upgrade the runner.")
    threads = _threads(root.entries.get("threads"))
    axes = _axes(root.entries.get("axes"), len(threads))
    known = values_by_name(axes)
    names = [*known, "device", "threads"]
    files = _files(root, read_file)
    setup = fields.code(root, "setup")
    variants = _variants(root, names, "\n".join([setup, *_python_sources(files)]))
    name, label = fields.optional_scalar(root, "name"), fields.optional_scalar(root, "label")
    stem = PurePath(file).stem
    return Matrix(
        source=MatrixSource(PurePath(file).name, text, files),
        name=name.text.strip() if name else stem,
        threads=threads,
        axes=axes,
        exclude=tuple(_exclusion(rule, known) for rule in fields.items(root.entries.get("exclude"))),
        label=LabelTemplate.parse(label, names) if label else None,
        env=_env(root.entries.get("env")),
        setup=setup,
        variants=variants,
        pairs=_pairs(root.entries.get("compare"), variants),
        tolerance=_tolerance(root.entries.get("tolerance")),
    )


def _threads(node: Node | None) -> tuple[int, ...]:
    counts = []
    for item in fields.items(node):
        value = value_of(item)
        if type(value) is not int or not 1 <= value <= MAX_THREADS or value in counts:
            raise item.error(f"`threads` takes different whole numbers from 1 to {MAX_THREADS}, without quotes.")
        counts.append(value)
    return tuple(counts) or (1,)


def _axes(node: Node | None, thread_counts: int) -> dict[str, list[dict[str, Any]]]:
    parent = fields.mapping(node, "`axes`")
    if math.prod(len(fields.items(axis)) for axis in parent.entries.values()) * thread_counts > MAX_CASES:
        raise parent.error(f"these axes give more than the limit of {MAX_CASES:,} cases.", "Split the matrix.")
    axes: dict[str, list[dict[str, Any]]] = {}
    set_by: dict[str, str] = {}
    for axis, key in parent.keys.items():
        choices = axes[axis] = _choices(key, parent.entries[axis])
        for name in choices[0]:
            if set_by.setdefault(name, axis) != axis:
                raise key.error(f"'{name}' is set by two axes, '{set_by[name]}' and '{axis}'.", "Rename one.")
    return axes


def _choices(axis: Scalar, node: Node) -> list[dict[str, Any]]:
    choices: dict[str, dict[str, Any]] = {}
    null_alone = isinstance(node, Scalar) and bool(node.text)
    for item in [node] if null_alone else fields.items(node):
        if isinstance(item, Mapping):
            choice = {fields.variable_name(item.keys[n]): value_of(v) for n, v in item.entries.items()}
        else:
            choice = {fields.variable_name(axis): value_of(item)}
        first = next(iter(choices.values()), choice)
        if set(choice) != set(first):
            raise item.error(
                f"this value of '{axis.text}' sets {listing(choice)}, but the first sets {listing(first)}.",
                "Every value of an axis must set the same names.",
            )
        if choices.setdefault(identity(choice), choice) is not choice:
            raise item.error(f"the axis '{axis.text}' has this value twice.", "Keep one of them.")
    if not choices:
        raise axis.error(f"the axis '{axis.text}' has no values.")
    return list(choices.values())


def _exclusion(node: Node, known: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """From each name to the values that the rule is about."""
    parent = fields.mapping(node, "`exclude`", [*known, "device", "threads"])
    if not parent.entries:
        raise node.error("an empty rule would exclude every case.", "Name an axis and a value, or remove it.")
    rule = {}
    for name, item in parent.entries.items():
        value = value_of(item)
        possible = list(DEVICES) if name == "device" else known.get(name, [])
        is_one_value = not isinstance(value, list) or any(same_value(value, other) for other in possible)
        rule[name] = [value] if is_one_value else value
        for one in rule[name]:
            if not (type(one) is int if name == "threads" else any(same_value(one, p) for p in possible)):
                remedy = suggest(show(one), dict.fromkeys(map(show, possible)))
                raise item.error(f"`exclude` names {name}={show(one)}, which no case has.", remedy)
    return rule


def _files(root: Mapping, read_file: FileReader) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    for item in fields.items(root.entries.get("files")):
        name, content = read_file(fields.scalar(item, "an entry of `files`"))
        if files.setdefault(name, content) != content:
            raise item.error(f"two entries of `files` would both be copied in as {name}.", "Rename one.")
    return files


def _python_sources(files: dict[str, bytes]) -> list[str]:
    return [content.decode(errors="replace") for name, content in files.items() if name.endswith(".py")]


def _env(node: Node | None) -> dict[str, str]:
    parent = fields.mapping(node, "`env`")
    for name, key in parent.keys.items():
        if not re.fullmatch(r"[A-Za-z_]\w*", name):
            raise key.error(f"'{name}' cannot be an environment variable.")
    return {name: fields.scalar(item, f"`{name}`").text for name, item in parent.entries.items()}


def _requires(parent: Mapping) -> list[str]:
    requirements = []
    for item in fields.items(parent.entries.get("requires")):
        text = fields.scalar(item, "an entry of `requires`").text
        try:
            requirements.append(str(Requirement(text)))
        except InvalidRequirement:
            raise item.error(f"'{text}' is not a requirement.", "Write a name, or name==version.") from None
    return requirements


def _variants(root: Mapping, names: Collection[str], shared_code: str) -> tuple[Variant, ...]:
    parent = fields.mapping(root.entries.get("variants"), "`variants`")
    if not parent.entries:
        sole = Mapping(root.file, root.line)
        return (_variant(SOLE_VARIANT, sole, root, names, shared_code),)
    if "stmt" in root.entries:
        raise root.keys["stmt"].error("a matrix has `stmt` or `variants`, not both.")
    variants = []
    for name, node in parent.entries.items():
        if isinstance(node, Scalar):  # `eager: f(x)` is short for `eager: {stmt: f(x)}`
            node = Mapping(node.file, node.line, entries={"stmt": node}, keys={"stmt": parent.keys[name]})
        unknown = [key for key in fields.mapping(node, f"the variant '{name}'").keys if key not in _VARIANT_KEYS]
        if unknown and ")" in unknown[-1]:
            raise node.error(f"a comma cut the code of the variant '{name}' in two.", "Quote the code.")
        own = fields.mapping(node, f"the variant '{name}'", _VARIANT_KEYS)
        variants.append(_variant(name, own, root, names, shared_code))
    return tuple(variants)


def _variant(name: str, own: Mapping, root: Mapping, names: Collection[str], shared_code: str) -> Variant:
    def holder(key: str) -> Mapping:
        return own if key in own.entries else root

    stmt, setup = fields.code(holder("stmt"), "stmt"), fields.code(own, "setup")
    if not stmt:
        raise own.error("there is nothing to time.", "Give a `stmt`, or `variants` that each have one.")
    when = fields.optional_scalar(own, "when")
    compiled = fields.flag(holder("compiled"), "compiled")
    requires = [*_requires(root), *_requires(own)]
    all_code = "\n".join([shared_code, setup, stmt])
    if re.search(r"(^|;)\s*(import\s+([\w., ]+,\s*)?|from\s+)torchvision\b", all_code, re.MULTILINE):
        requires.append("torchvision")
    if compiled or re.search(r"\btorch\.compile\b|\bcpp_extension\b", all_code):
        requires.append(COMPILER)
    return Variant(
        name=name,
        setup=setup,
        stmt=stmt,
        check=fields.code(holder("check"), "check"),
        output=fields.code(holder("output"), "output", "eval"),
        when=Condition.parse(when, names) if when else None,
        reference=fields.flag(own, "reference"),
        optional=fields.flag(own, "optional"),
        compiled=compiled,
        requires=tuple(dict.fromkeys(requires)),
    )


def _pairs(node: Node | None, variants: tuple[Variant, ...]) -> tuple[VariantPair, ...]:
    if node is None:
        subjects = [variant.name for variant in variants if not variant.reference]
        return (
            *(VariantPair(subjects[0], other) for other in subjects[1:]),
            *(VariantPair(v.name, subject) for v in variants if v.reference for subject in subjects),
        )
    names = [variant.name for variant in variants]
    pairs: dict[tuple[str, str], VariantPair] = {}
    for item in fields.items(node):
        entry = fields.mapping(item, "`compare`", ("base", "head", "check_outputs"))
        base, head = fields.optional_scalar(entry, "base"), fields.optional_scalar(entry, "head")
        if not base or not head or base.text == head.text or (base.text, head.text) in pairs:
            raise item.error("each entry of `compare` needs its own two variants, as `base` and `head`.")
        for side in (base, head):
            if side.text not in names:
                raise side.error(f"`compare` names the unknown variant '{side.text}'.", suggest(side.text, names))
        pairs[base.text, head.text] = VariantPair(base.text, head.text, fields.flag(entry, "check_outputs"))
    return tuple(pairs.values())


def _tolerance(node: Node | None) -> dict[str, dict[str, float]]:
    parent = fields.mapping(node, "`tolerance`", ("rtol", "atol", *_DTYPES))
    tolerance: dict[str, dict[str, float]] = {}
    for key, item in parent.entries.items():
        dtype = key if key in _DTYPES else "*"
        bounds = {key: item} if dtype == "*" else fields.mapping(item, f"`{key}`", ("rtol", "atol")).entries
        for name, bound in bounds.items():
            value = value_of(bound)
            if type(value) not in (int, float) or not value >= 0:
                raise bound.error(f"`{name}` must be a number, 0 or more.")
            tolerance.setdefault(dtype, {})[name] = float(value)
    return tolerance
