"""A call as plain torch code, which needs no helper and can be pasted into a bug report."""

import math
from collections.abc import Sequence

from runner.cases.calls.strides import CHANNELS_LAST, has_own_strides, shape_before_the_view, stored_elements
from runner.model.call import Argument, Call, Output, Overlap, Tensor, Value
from runner.model.values import python_literal

# Each is made from a result, and filled so that a kernel which skips an element or adds to it shows.
_OUT_TENSORS: dict[Output, str] = {
    "contiguous": "torch.full_like({}, 7).contiguous()",
    "transposed": "torch.full_like({}, 7).mT.contiguous().mT",
    "sliced": "torch.stack([torch.full_like({}, 7)] * 2, -1)[..., 0]",
    "resized": "torch.full_like({}, 7).resize_(0)",
}
_VIEWS_OF_X: dict[Overlap, str] = {"same": "x", "transposed": "x.mT", "expanded": "x[:1].expand_as(x)", "row": "x[0]"}
_SPECIALS = {"nan": [math.nan] * 3, "infinite": [math.inf, -math.inf, math.inf]}
_LARGEST_INTEGER = 2**62


def tensor_name(position: int) -> str:
    return "xyzw"[position] if position < 4 else f"t{position + 1}"


def channels_last(dimensions: int) -> tuple[int, ...]:
    return next((order for order in CHANNELS_LAST if len(order) == dimensions), ())


def layout_words(tensor: Tensor) -> str:
    if has_own_strides(tensor):
        return f"strides {list(tensor.strides)}" + (f" offset {tensor.offset}" if tensor.offset else "")
    order = CHANNELS_LAST.get(tensor.order) or ("transposed" if tensor.order else "")
    return " ".join(filter(None, (order, tensor.view))) or "contiguous"


def input_code(call: Call, device: str) -> dict[str, str]:
    """An expression for each tensor, by its name. One may use those before it."""
    inputs = {tensor_name(at): _tensor(tensor, device) for at, tensor in enumerate(call.tensors)}
    if call.overlap:
        inputs["y"] = _VIEWS_OF_X[call.overlap]
    if template := _OUT_TENSORS.get(call.output):
        result = _plain_code(call)
        several = f"tuple({template.format('part')} for part in {result})"
        inputs["out"] = several if call.returns_several else template.format(result)
    return inputs


def call_code(call: Call) -> str:
    """One expression."""
    if call.output == "in place":
        code = _plain_code(_in_place(call))
    elif call.output:
        code = _code_with_out(call)
    else:
        code = _plain_code(call)
    if not call.asserts_its_form:
        return code
    names = list(map(tensor_name, range(len(call.tensors))))
    copies = ", ".join(f"{name}.clone()" for name in names)
    expected = f"(lambda {', '.join(names)}: {_plain_code(call)})({copies})"
    # The plain form comes first, before the other has written into an input.
    return f"torch.testing.assert_close({expected}, {code}, rtol=1e-5, atol=0, equal_nan=True)"


def _bare_name(call: Call) -> str:
    """That of `torch.ops.aten.add.Tensor` and of `torch.Tensor.__add__` is `add`."""
    parts = call.function.split(".")
    name = parts[3] if parts[1] == "ops" else parts[-1]
    return name.strip("_") if name.endswith("__") else name


def _in_place(call: Call) -> Call:
    if not any(own.name == "inplace" for own in call.arguments):
        return call.model_copy(update={"function": f"torch.Tensor.{_bare_name(call)}_"})
    switched_on = Value(plain=True)
    arguments = (own.replace(value=switched_on) if own.name == "inplace" else own for own in call.arguments)
    return call.model_copy(update={"arguments": tuple(arguments)})


def _code_with_out(call: Call) -> str:
    """Neither a method nor a single overload takes `out=`."""
    function = call.function
    if function.startswith("torch.Tensor."):
        function = f"torch.{_bare_name(call)}"
    elif function.startswith("torch.ops."):
        function = f"torch.ops.aten.{_bare_name(call)}"
    out = "out=x" if call.output == "input" else "out=out"
    return f"{function}({', '.join([*_argument_texts(call.arguments), out])})"


def _argument_texts(arguments: Sequence[Argument]) -> list[str]:
    return [(f"{own.name}=" if own.is_keyword else "") + value_code(own.value) for own in arguments if own.value]


def _plain_code(call: Call) -> str:
    given = [(own, own.value) for own in call.arguments if own.value]
    texts = _argument_texts(call.arguments)
    function = call.function
    if function.startswith("torch.Tensor.") and given and given[0][1].kind == "tensor" and not given[0][0].is_keyword:
        function = f"{texts.pop(0)}.{function.rpartition('.')[2]}"
    forward = f"{function}({', '.join(texts)})"
    if not (leaves := [tensor_name(at) for at, tensor in enumerate(call.tensors) if tensor.requires_grad]):
        return forward
    # Ones would give softmax and the norms no gradient, and the output alone is 0 just where relu has to mask it.
    output = f"out := {forward}{'[0]' * call.returns_several}"
    return f"torch.autograd.grad({output}, [{', '.join(leaves)}], out.detach() + 0.7)"


def whole_code(call: Call, device: str) -> str:
    lines = [f"torch.set_num_threads({call.threads})"] * (call.threads > 1)
    return "\n".join([*lines, *map(" = ".join, input_code(call, device).items()), call_code(call)])


def value_code(value: Value) -> str:
    items = ", ".join(map(value_code, value.items))
    if value.kind == "tensor":
        return tensor_name(int(value.plain or 0))
    return {
        "plain": python_literal(value.plain),
        "constant": f"torch.{value.name}",
        "device": "device",
        "ellipsis": "...",
        "list": f"[{items}]",
        "tuple": f"({items}{',' * (len(value.items) == 1)})",
        "slice": f"slice({items})",
    }[value.kind]


def _tensor(tensor: Tensor, device: str) -> str:
    code = _strided(tensor, device) if has_own_strides(tensor) else _laid_out(tensor, device)
    return code + ".requires_grad_()" * tensor.requires_grad


def _strided(tensor: Tensor, device: str) -> str:
    storage = _values(tensor, (stored_elements(tensor),), device, first=tensor.offset)
    offset = f", {tensor.offset}" if tensor.offset else ""
    return f"{storage}.as_strided({tensor.shape}, {tensor.strides}{offset})"


def _laid_out(tensor: Tensor, device: str) -> str:
    shape, order, view = shape_before_the_view(tensor), tensor.order, tensor.view if tensor.shape else ""
    is_a_format = order in CHANNELS_LAST and view != "offset"
    stored = tuple(shape[at] for at in order) if order and not is_a_format else tuple(shape)
    if view == "offset":
        code = f"{_values(tensor, (tensor.elements + 1,), device)}[1:].view({stored})"
    else:
        code = _values(tensor, stored, device)
    if is_a_format:
        code += f".contiguous(memory_format=torch.{CHANNELS_LAST[order]})"
    elif order:
        code += f".permute{tuple(map(order.index, range(len(order))))}"
    last = tensor.shape[-1] if tensor.shape else 0
    views = {"sliced": "[..., ::2]", "cropped": f"[..., :{last}]", "expanded": f".expand({tensor.shape})"}
    return code + views.get(view, "")


def _values(tensor: Tensor, shape: tuple[int, ...], device: str, first: int = 0) -> str:
    """Drawn on the CPU and in the common dtypes, where releases draw alike. Those before `first` are not used."""
    moved = ".to(device)" * (device != "cpu")
    if not tensor.is_floating:
        low, high = (max(-_LARGEST_INTEGER, min(int(bound), _LARGEST_INTEGER)) for bound in (tensor.low, tensor.high))
        return f"torch.randint({low}, {high + 1}, {shape}, dtype=torch.{tensor.dtype}){moved}"
    is_short = tensor.dtype in ("float16", "bfloat16", "complex32")
    dtype = "" if is_short or tensor.dtype == "float32" else f", dtype=torch.{tensor.dtype}"
    code = f"torch.empty({shape}{dtype}).uniform_({tensor.low:.9g}, {tensor.high:.9g})"
    if tensor.special and (elements := math.prod(shape)):
        # Vectorised kernels treat the start, the middle and the end differently.
        places = dict(zip((first, (first + elements) // 2, elements - 1), _SPECIALS[tensor.special], strict=True))
        code += f".put_(torch.tensor({[*places]}), torch.tensor({python_literal([*places.values()])}{dtype}))"
    return code + f".to(torch.{tensor.dtype})" * is_short + moved
