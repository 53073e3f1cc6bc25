"""A call as plain torch code, which needs no helper and can be pasted into a bug report."""

import math

from runner.model.call import Call, Tensor, Value
from runner.model.values import python_literal

_CHANNELS_LAST = {(0, 2, 3, 1): "channels_last", (0, 2, 3, 4, 1): "channels_last_3d"}
_GAP_AFTER_A_ROW = 3
_SPECIALS = {"nan": [math.nan] * 3, "infinite": [math.inf, -math.inf, math.inf]}
_LARGEST_INTEGER = 2**62


def tensor_name(position: int) -> str:
    return "xyzw"[position] if position < 4 else f"t{position + 1}"


def channels_last(dimensions: int) -> tuple[int, ...]:
    return next((order for order in _CHANNELS_LAST if len(order) == dimensions), ())


def layout_words(tensor: Tensor) -> str:
    order = _CHANNELS_LAST.get(tensor.order) or ("transposed" if tensor.order else "")
    return " ".join(filter(None, (order, tensor.view))) or "contiguous"


def input_code(call: Call, device: str) -> dict[str, str]:
    """An expression for each tensor, by its name."""
    return {tensor_name(at): _tensor(tensor, device) for at, tensor in enumerate(call.tensors)}


def call_code(call: Call) -> str:
    """One expression."""
    given = [(own, own.value) for own in call.arguments if own.value]
    texts = [f"{own.name}=" * own.is_keyword + value_code(value) for own, value in given]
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
    shape, order, view = [*tensor.shape], tensor.order, tensor.view if tensor.shape else ""
    if view == "expanded":
        shape[next((at for at, size in enumerate(shape) if size > 1), 0)] = 1
    elif view in ("sliced", "cropped"):
        shape[-1] = 2 * shape[-1] if view == "sliced" else shape[-1] + _GAP_AFTER_A_ROW
    is_a_format = order in _CHANNELS_LAST and view != "offset"
    stored = tuple(shape[at] for at in order) if order and not is_a_format else tuple(shape)
    if view == "offset":
        code = f"{_values(tensor, (tensor.elements + 1,), device)}[1:].view({stored})"
    else:
        code = _values(tensor, stored, device)
    if is_a_format:
        code += f".contiguous(memory_format=torch.{_CHANNELS_LAST[order]})"
    elif order:
        code += f".permute{tuple(map(order.index, range(len(order))))}"
    last = tensor.shape[-1] if tensor.shape else 0
    views = {"sliced": "[..., ::2]", "cropped": f"[..., :{last}]", "expanded": f".expand({tensor.shape})"}
    return code + views.get(view, "") + ".requires_grad_()" * tensor.requires_grad


def _values(tensor: Tensor, shape: tuple[int, ...], device: str) -> str:
    """Drawn on the CPU and in the common dtypes, where releases draw alike."""
    moved = ".to(device)" * (device != "cpu")
    if not tensor.is_floating:
        low, high = (max(-_LARGEST_INTEGER, min(int(bound), _LARGEST_INTEGER)) for bound in (tensor.low, tensor.high))
        return f"torch.randint({low}, {high + 1}, {shape}, dtype=torch.{tensor.dtype}){moved}"
    is_short = tensor.dtype in ("float16", "bfloat16", "complex32")
    dtype = "" if is_short or tensor.dtype == "float32" else f", dtype=torch.{tensor.dtype}"
    code = f"torch.empty({shape}{dtype}).uniform_({tensor.low:.9g}, {tensor.high:.9g})"
    if tensor.special and (elements := math.prod(shape)):
        # Vectorised kernels treat the start, the middle and the end differently.
        places = dict(zip((0, elements // 2, elements - 1), _SPECIALS[tensor.special], strict=True))
        code += f".put_(torch.tensor({[*places]}), torch.tensor({python_literal([*places.values()])}{dtype}))"
    return code + f".to(torch.{tensor.dtype})" * is_short + moved
