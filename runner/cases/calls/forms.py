"""Changes of a call's form: where it writes its result, and whether its inputs share memory."""

import re
from collections.abc import Iterator
from functools import partial

from runner.cases.calls.variation import Aspect, Change
from runner.model.call import Call, Output, Overlap

_OUTPUTS: dict[Output, tuple[Aspect, str]] = {
    "contiguous": ("out", "out= contiguous"),
    "transposed": ("out", "out= transposed"),
    "sliced": ("out", "out= sliced"),
    "resized": ("out", "out= to be resized"),
    "input": ("overlap", "out=x"),
    "in place": ("in place", "in place"),
}
_WRITES_ITS_INPUT = re.compile(r"[^_]_($|\.)|\.__(setitem|i(?!nvert|nt|ndex)\w+)__$")


def form_changes(call: Call) -> list[Change]:
    return [*_outputs(call), *_overlaps(call)]


def form_pairs(call: Call) -> list[tuple[Change, Change]]:
    """Inputs that overlap matter most to a call that writes into one of them."""
    writing = [change for change in _outputs(call) if change.aspect != "out"]
    return [(output, overlap) for output in writing for overlap in _overlaps(call)]


def may_be_undefined(call: Call) -> bool:
    """Few operators promise anything for these forms."""
    return bool(call.overlap) or call.output in ("input", "in place")


def _outputs(call: Call) -> Iterator[Change]:
    given = {own.name: own.value for own in call.arguments if own.value}
    is_in_place = "inplace" in given and given["inplace"].plain
    if "out" in given or is_in_place or _WRITES_ITS_INPUT.search(call.function):
        return
    for output, (aspect, words) in _OUTPUTS.items():
        if aspect == "out" or not call.returns_several:
            yield Change(aspect, "output", words, partial(_with_form, {"output": output}))


def _overlaps(call: Call) -> Iterator[Change]:
    if len(call.tensors) < 2 or call.tensors[0].dtype != call.tensors[1].dtype:
        return
    shape, wanted = call.tensors[0].shape, call.tensors[1].shape
    fitting: dict[Overlap, str] = {}
    if shape == wanted:
        fitting["same"] = "y is x"
    if len(shape) > 1 and (*shape[:-2], shape[-1], shape[-2]) == wanted:
        fitting["transposed"] = "y is x transposed"
    if shape and shape == wanted:
        fitting["expanded"] = "y is x[:1] expanded"
    if shape and shape[1:] == wanted:
        fitting["row"] = "y is x[0]"
    for overlap, words in fitting.items():
        yield Change("overlap", "overlap", words, partial(_with_form, {"overlap": overlap}))


def _with_form(fields: dict[str, object], call: Call) -> Call:
    """Autograd refuses `out=`, and a leaf that is written to."""
    tensors = tuple(own.model_copy(update={"requires_grad": False}) for own in call.tensors)
    return call.model_copy(update={**fields, "tensors": tensors})
