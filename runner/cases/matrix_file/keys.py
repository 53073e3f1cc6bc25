"""The keys of a matrix file. These models check it, and give the JSON Schema for editors."""

from typing import Annotated, Any

import pydantic
from pydantic import BeforeValidator, Field, PlainValidator, PositiveInt, ValidationInfo, model_validator

from runner.cases.matrix_file.document import Mapping, Node, Scalar
from runner.cases.matrix_file.fields import Bound, Code, Entry, Flag, Many, Names, Required, Text, items, mapping
from runner.cases.matrix_file.values import value_of

FORMAT = 1
MAX_THREADS = 4096
DTYPES = (
    *("bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"),
    *("float8", "float16", "bfloat16", "float32", "float64", "complex32", "complex64", "complex128"),
)
_NONE = Mapping("", 0)


class _Keys(pydantic.BaseModel, extra="forbid", json_schema_extra={"type": ["object", "null"]}):
    @model_validator(mode="before")
    @classmethod
    def _entries(cls, node: Node, info: ValidationInfo) -> dict[str, Node]:
        return mapping(node, f"`{info.field_name}`", cls.model_fields).entries


class _Statement(_Keys):
    setup: Code = Field("", description="Runs before the statement, untimed.")
    stmt: Code = Field("", description="What is timed. If its last line is an expression, that is the output.")
    output: Code = Field("", description="An expression to take as the output instead.")
    check: Code = Field("", description="Runs once in each build, with the result in `output`.")
    compiled: Flag = Field(False, description="Whether the statement must go through torch.compile.")
    once: Flag = Field(False, description="Whether the statement runs only once in each fresh process.")
    requires: Many[Required] = Field([], description="Packages to install.")
    bytes: Text = Field(None, description="What one call reads and writes, over the axes. It gives GB/s.")
    flops: Text = Field(None, description="The operations of one call, over the axes. It gives GFLOP/s.")


class VariantKeys(_Statement):
    when: Text = Field(None, description="A condition over the axes: the cases that have this variant.")
    reference: Flag = Field(False, description="Shown for scale, with no verdict across builds.")
    optional: Flag = Field(False, description="Runs only when --only names it.")


class PairKeys(_Keys):
    base: Text = None
    head: Text = None
    check_outputs: Flag = False


class _Bounds(_Keys):
    rtol: Bound = None
    atol: Bound = None


_BY_DTYPE: dict[str, Any] = dict.fromkeys(DTYPES, (_Bounds, None))
_Tolerance = pydantic.create_model("Tolerance", __base__=_Bounds, **_BY_DTYPE)


def _format(node: Node) -> int:
    if value_of(node) != FORMAT:
        raise node.error(f"this release reads matrix format {FORMAT}.", "Upgrade the runner.")
    return FORMAT


def _thread_counts(node: Node) -> list[int]:
    counts: list[int] = []
    for item in items(node):
        if type(value := value_of(item)) is not int or not 1 <= value <= MAX_THREADS or value in counts:
            raise item.error(f"`threads` takes different whole numbers from 1 to {MAX_THREADS}, without quotes.")
        counts.append(value)
    return counts or [1]


def _variants(node: Node) -> dict[str, Node]:
    variants = dict(mapping(node, "`variants`").entries)
    for name, own in variants.items():
        if isinstance(own, Scalar):  # `eager: f(x)` is short for `eager: {stmt: f(x)}`
            variants[name] = Mapping(own.file, own.line, entries={"stmt": own})
        elif any(")" in key for key in mapping(own, f"the variant '{name}'").keys):
            raise own.error(f"a comma cut the code of the variant '{name}' in two.", "Quote the code.")
        mapping(variants[name], f"the variant '{name}'", VariantKeys.model_fields)
    return variants


_Threads = Annotated[list[int], PlainValidator(_thread_counts, json_schema_input_type=Many[PositiveInt])]
_Variants = Annotated[
    dict[str, VariantKeys], BeforeValidator(_variants, json_schema_input_type=dict[str, VariantKeys | str] | None)
]


class MatrixKeys(_Statement, title="A matrix of torch-ab-runner", json_schema_extra={"patternProperties": {"^x-": {}}}):
    format: Annotated[int, BeforeValidator(_format)] = FORMAT
    name: Text = Field(None, description="The table's title.")
    threads: _Threads = Field([1], description="The thread counts.")
    axes: Names = Field(_NONE, description="From a name to its values. Every combination is a case.")
    objects: Many[Entry] = Field([], description="The axes whose values are Python expressions, as in torch.float32.")
    exclude: Many[Names] = Field([], description="A case that matches all of one of these rules is left out.")
    label: Text = Field(None, description="A row's name, as a template over the axes.")
    files: Many[Entry] = Field([], description="Files beside the matrix, to copy into the working folder.")
    env: Names = Field(_NONE, description="Environment variables for all builds.")
    variants: _Variants = Field({}, description="Several statements, in place of `stmt`.")
    compare: Many[PairKeys] = Field([], description="Which variants are compared within a build.")
    tolerance: _Tolerance = Field(None, description="How far outputs may differ.")  # type: ignore[valid-type]

    @model_validator(mode="before")
    @classmethod
    def _entries(cls, node: Node, info: ValidationInfo) -> dict[str, Node]:
        """A key that starts with `x-` only holds anchors."""
        anchors = [key for key in mapping(node, "the matrix").keys if key.startswith("x-")]
        entries = mapping(node, "the matrix", [*cls.model_fields, *anchors]).entries
        return {key: item for key, item in entries.items() if key not in anchors}
