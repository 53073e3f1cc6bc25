"""From a matrix file's text to its grid, with the checks that involve several keys."""

import base64
import re
from collections.abc import Callable
from pathlib import PurePath, PurePosixPath

from runner.cases.expand import Amounts, Grid
from runner.cases.matrix_file import document
from runner.cases.matrix_file.axes import read_axes, read_exclusion
from runner.cases.matrix_file.document import Mapping, Scalar
from runner.cases.matrix_file.expression import read_amount, read_expression
from runner.cases.matrix_file.fields import items, mapping, scalar
from runner.cases.matrix_file.keys import DTYPES, MatrixKeys, VariantKeys
from runner.cases.matrix_file.label_template import read_label
from runner.cases.matrix_file.objects import read_objects
from runner.errors import suggest
from runner.model.matrix import AMOUNTS, COMPILER, SOLE_VARIANT, Matrix, Variant, VariantPair, values_by_name

FileReader = Callable[[Scalar], bytes]


def read_grid(text: str, file: str, arguments: list[str], typed: str = "", read_file: FileReader | None = None) -> Grid:
    root = mapping(document.parse(text, file), "the matrix")
    keys = MatrixKeys.model_validate(root)
    axes, files = read_axes(keys.axes, len(keys.threads)), _files(keys, read_file) if read_file else {}
    names = [*values_by_name(axes), "device", "threads"]
    helpers = [content.decode(errors="replace") for name, content in files.items() if name.endswith(".py")]
    variants = _variants(keys, root, "\n".join([keys.setup, *helpers]))
    for name, key in keys.env.keys.items():
        if not re.fullmatch(r"[A-Za-z_]\w*", name):
            raise key.error(f"'{name}' cannot be an environment variable.")
    bounds = keys.model_dump(include={"tolerance"}, exclude_unset=True).get("tolerance", {})
    tolerance = {dtype: bounds.pop(dtype) for dtype in DTYPES if dtype in bounds}
    matrix = Matrix(
        name=keys.name.text.strip() if keys.name else PurePath(file).stem,
        arguments=tuple(arguments),
        typed=typed,
        file=PurePath(file).name,
        text=text,
        files_base64={name: base64.b64encode(content).decode() for name, content in files.items()},
        env={name: scalar(item, f"`{name}`").text for name, item in keys.env.entries.items()},
        setup=keys.setup,
        variants=variants,
        pairs=_chosen_pairs(keys, root, variants) if "compare" in root.entries else _usual_pairs(variants),
        tolerance={"*": bounds, **tolerance},
        threads=tuple(keys.threads),
        axes=axes,
        objects=read_objects(keys.objects, axes),
    )
    rules = [read_exclusion(rule, axes) for rule in keys.exclude]
    label = read_label(keys.label, names) if keys.label else None
    conditions = {name: read_expression("when", own.when, names) for name, own in keys.variants.items() if own.when}
    amounts = {variant.name: _amounts(keys, keys.variants.get(variant.name), names) for variant in variants}
    return Grid(matrix, lambda variables: any(rule(variables) for rule in rules), label, conditions, amounts)


def _amounts(keys: MatrixKeys, own: VariantKeys | None, names: list[str]) -> Amounts:
    """A variant's own key counts, also if it is left empty."""
    sources = {key: getattr(own if own and key in own.model_fields_set else keys, key) for key in AMOUNTS}
    return {key: read_amount(key, source, names) for key, source in sources.items() if source}


def name_inside(entry: Scalar) -> str:
    """The name under which an entry of `files` is copied in."""
    path = PurePosixPath(entry.text)
    return path.name if path.is_absolute() or ".." in path.parts else str(path)


def _files(keys: MatrixKeys, read_file: FileReader) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    for entry in keys.files:
        if files.setdefault(name := name_inside(entry), content := read_file(entry)) != content:
            raise entry.error(f"two entries of `files` would both be copied in as {name}.", "Rename one.")
    return files


def _variants(keys: MatrixKeys, root: Mapping, shared_code: str) -> tuple[Variant, ...]:
    if keys.variants and "stmt" in root.entries:
        raise root.keys["stmt"].error("a matrix has `stmt` or `variants`, not both.")
    inherited = keys.model_dump(include={"stmt", "check", "output", "compiled", "once"})
    variants = []
    for name, own in (keys.variants or {SOLE_VARIANT: VariantKeys.model_construct()}).items():
        variant = Variant(name=name, **{**inherited, **own.model_dump(exclude_unset=True, exclude={"when", *AMOUNTS})})
        if not variant.stmt:
            node = mapping(root.entries["variants"], "").entries[name] if keys.variants else root
            raise node.error("there is nothing to time.", "Give a `stmt`, or `variants` that each have one.")
        requires, code = [*keys.requires, *own.requires], "\n".join([shared_code, variant.setup, variant.stmt])
        if re.search(r"(^|;)\s*(import\s+([\w., ]+,\s*)?|from\s+)torchvision\b", code, re.MULTILINE):
            requires.append("torchvision")
        if variant.compiled or re.search(r"\btorch\.compile\b|\bcpp_extension\b", code):
            requires.append(COMPILER)
        variants.append(variant.replace(requires=tuple(dict.fromkeys(requires))))
    return tuple(variants)


def _usual_pairs(variants: tuple[Variant, ...]) -> tuple[VariantPair, ...]:
    """A first call is not set against a later one."""
    pairs = []
    for alike in ([variant for variant in variants if variant.once == once] for once in (False, True)):
        subjects = [variant.name for variant in alike if not variant.reference]
        pairs += [VariantPair(base=subjects[0], head=other) for other in subjects[1:]]
        pairs += [VariantPair(base=v.name, head=subject) for v in alike if v.reference for subject in subjects]
    return tuple(pairs)


def _chosen_pairs(keys: MatrixKeys, root: Mapping, variants: tuple[Variant, ...]) -> tuple[VariantPair, ...]:
    names = [variant.name for variant in variants]
    pairs: dict[tuple[str, str], VariantPair] = {}
    for entry, node in zip(keys.compare, items(root.entries["compare"]), strict=True):
        base, head = entry.base, entry.head
        if not base or not head or base.text == head.text or (base.text, head.text) in pairs:
            raise node.error("each entry of `compare` needs its own two variants, as `base` and `head`.")
        for side in (base, head):
            if side.text not in names:
                raise side.error(f"`compare` names the unknown variant '{side.text}'.", suggest(side.text, names))
        if len({variant.once for variant in variants if variant.name in (base.text, head.text)}) > 1:
            raise node.error(
                "a variant with `once` cannot be compared with one without.", "Give it to both or neither."
            )
        pairs[base.text, head.text] = VariantPair(base=base.text, head=head.text, check_outputs=entry.check_outputs)
    return tuple(pairs.values())
