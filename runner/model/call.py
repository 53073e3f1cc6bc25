"""One call of an operator, as plain data from which code can be written.

A worker records these, and users later run that code. So every text that goes into it as it is has a pattern.
"""

import math
from typing import Annotated, Literal

from pydantic import Field, StringConstraints, model_validator

from runner.model.facts import Count, Short
from runner.model.frozen import Frozen

Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,79}$")]
_FUNCTION = r"^torch\.((Tensor|nn\.functional|linalg|fft|special|masked|ops\.aten(\.\w{1,80})?)\.)?\w{1,80}$"
_Bound = Annotated[float, Field(allow_inf_nan=False)]
# `sliced` has every second element of its rows, and `cropped` leaves a gap after each row.
View = Literal["", "sliced", "cropped", "offset", "expanded"]
# Where the result goes: into an `out=` of that layout, into `out=` that is the first tensor, or into that by itself.
Output = Literal["", "contiguous", "transposed", "sliced", "resized", "input", "in place"]
# Which view of the first tensor takes the place of the second.
Overlap = Literal["", "same", "transposed", "expanded", "row"]


class Value(Frozen):
    """An argument, or a part of one."""

    kind: Literal["plain", "tensor", "constant", "device", "ellipsis", "list", "tuple", "slice"] = "plain"
    # For a tensor, its position among those of the call.
    plain: bool | int | float | Short | None = None
    # For a constant, such as a dtype: its name in torch.
    name: Name = "_"
    items: Annotated[tuple["Value", ...], Field(max_length=64)] = ()

    def tensors(self) -> list[object]:
        return [self.plain] if self.kind == "tensor" else [own for item in self.items for own in item.tensors()]


class Argument(Frozen):
    # `_` where it is not known.
    name: Name = "_"
    is_keyword: bool = False
    # None for one that the call leaves out.
    value: Value | None = None
    # The values that the function's signature or its documentation offers.
    choices: Annotated[tuple[bool | int | float | Short, ...], Field(max_length=16)] = ()


class Tensor(Frozen):
    shape: Annotated[tuple[Count, ...], Field(max_length=16)]
    dtype: Name
    # Its values are spread evenly between these.
    low: _Bound = 0
    high: _Bound = 1
    # The dimensions from the outermost in memory to the innermost. Empty if that is their own order.
    order: tuple[Count, ...] = ()
    view: View = ""
    # Those of a given tensor, in elements. They hold where `order` and `view` would give others.
    strides: Annotated[tuple[Count, ...], Field(max_length=16)] = ()
    offset: Count = 0
    special: Literal["", "nan", "infinite"] = ""
    requires_grad: bool = False

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def is_floating(self) -> bool:
        return "float" in self.dtype or "complex" in self.dtype


class Call(Frozen):
    function: Annotated[str, StringConstraints(pattern=_FUNCTION)]
    arguments: Annotated[tuple[Argument, ...], Field(max_length=64)]
    tensors: Annotated[tuple[Tensor, ...], Field(min_length=1, max_length=64)]
    returns_several: bool = False
    threads: int = 1
    output: Output = ""
    overlap: Overlap = ""
    # It then gives nothing, and raises if its result is not that of the plain form on separate inputs.
    asserts_its_form: bool = False

    @model_validator(mode="after")
    def _fits_together(self) -> "Call":
        used = [own for argument in self.arguments if argument.value for own in argument.value.tensors()]
        if any(type(own) is not int or not 0 <= own < len(self.tensors) for own in used):
            raise ValueError("an argument is a tensor that the call lacks")
        if any(own.order and sorted(own.order) != list(range(len(own.shape))) for own in self.tensors):
            raise ValueError("an order does not name each dimension once")
        if any(own.strides and len(own.strides) != len(own.shape) for own in self.tensors):
            raise ValueError("a tensor does not have one stride for each dimension")
        return self

    @property
    def operator(self) -> str:
        """As people say it."""
        return self.function.removeprefix("torch.").removeprefix("nn.functional.").removeprefix("ops.")

    @property
    def elements(self) -> int:
        """Of its largest tensor."""
        return max(tensor.elements for tensor in self.tensors)

    def with_tensors(self, changed: dict[int, Tensor]) -> "Call":
        return self.model_copy(update={"tensors": tuple(changed.get(at, own) for at, own in enumerate(self.tensors))})
