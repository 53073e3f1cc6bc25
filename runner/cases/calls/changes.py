"""The single changes that can be made to a call. Many are invalid for a given operator; the builds tell which."""

import re
from collections.abc import Iterator, Sequence
from functools import partial

from runner.cases.calls.code import channels_last, layout_words, tensor_name, value_code, whole_code
from runner.cases.calls.sizes import Tie, size_changes
from runner.cases.calls.strides import with_shape
from runner.cases.calls.variation import Change
from runner.model.call import Argument, Call, Tensor, Value, View

# With the values that a tensor gets when it was of floats before.
_INTEGERS = {"uint8": (0, 255), "int32": (-100, 100), "int64": (-100, 100), "bool": (0, 1)}
_DTYPES = ("float32", "float64", "bfloat16", "float16", *_INTEGERS, "complex64")
# Far from 0 a careless formula cancels, and near it one rounds.
_RANGES = {"of both signs": (-1, 1), "large": (-100, 100), "tiny": (1e-5, 1e-4), "near 100": (100, 101)}
_VIEWS: tuple[View, ...] = ("sliced", "cropped", "offset", "expanded")
# Changing these changes what an operator promises, and not how it works.
_FIXED = re.compile(
    r"inplace|sorted|stable|assume_\w+|check_\w+|unsafe|requires_grad|sparse\w*|non_blocking|pin_\w+|_\w+"
)
_DIMENSION = re.compile(r"dims?\d?|axis|dimension")
_MOST_TENSORS = 3


def changes_of(call: Call, ties: Sequence[Tie], threads: Sequence[int], most_elements: int) -> list[Change]:
    """One for each effect."""
    changes = (
        *_layouts(call),
        *(Change("threads", "threads", f"threads={n}", partial(_with_threads, n)) for n in threads),
        *size_changes(call, ties, most_elements),
        *(Change("dtype", "dtype", dtype, partial(_with_dtype, dtype)) for dtype in _DTYPES),
        *_backward_passes(call),
        *(change for at, argument in enumerate(call.arguments) for change in _flags(call, at, argument)),
        *_values(call),
        *_broadcasts(call),
    )
    by_effect: dict[str, Change | None] = {whole_code(call, "cpu"): None}
    for change in changes:
        by_effect.setdefault(whole_code(change.apply(call), "cpu"), change)
    return list(filter(None, by_effect.values()))


def _setting(positions: Sequence[int], fields: dict[str, object], call: Call) -> Call:
    return call.with_tensors({at: call.tensors[at].model_copy(update=fields) for at in positions})


def _with_threads(threads: int, call: Call) -> Call:
    return call.model_copy(update={"threads": threads})


def _layouts(call: Call) -> Iterator[Change]:
    """Of each tensor, and of all that have the first one's dimensions, since a fast path may need all alike."""
    alike = [at for at, own in enumerate(call.tensors) if len(own.shape) == len(call.tensors[0].shape)]
    for positions in (*([at] for at in range(len(call.tensors[:_MOST_TENSORS]))), *[alike] * (len(alike) > 1)):
        tensor, names = call.tensors[positions[0]], " and ".join(map(tensor_name, positions[:_MOST_TENSORS]))
        if not (dimensions := len(tensor.shape)):
            continue
        transposed = (*range(dimensions - 2), dimensions - 1, dimensions - 2) if dimensions > 1 else ()
        for order in dict.fromkeys(((), channels_last(dimensions), transposed)):
            words = f"{names} {layout_words(tensor.replace(order=order, view='', strides=()))}"
            words += " (channels_first)" * (not order and tensor.order == channels_last(dimensions) != ())
            ordering = partial(_with_layout, positions, {"order": order, "view": ""})
            yield Change("layout", f"order of {names}", words, ordering)
        for view in _VIEWS:
            viewing = partial(_with_layout, positions, {"view": view})
            yield Change("layout", f"view of {names}", f"{names} {view}", viewing)


def _with_layout(positions: Sequence[int], fields: dict[str, object], call: Call) -> Call:
    return _setting(positions, {**fields, "strides": (), "offset": 0}, call)


def _with_dtype(dtype: str, call: Call) -> Call:
    """Of the tensors that hold the data, and not of indices or masks."""
    usual = next((own for own in call.tensors if own.is_floating), call.tensors[0]).dtype

    def converted(tensor: Tensor) -> Tensor:
        low, high = _INTEGERS[dtype] if dtype in _INTEGERS and dtype != usual else (tensor.low, tensor.high)
        return tensor.model_copy(update={"dtype": dtype, "low": float(low), "high": float(high)})

    return call.with_tensors({at: converted(own) for at, own in enumerate(call.tensors) if own.dtype == usual})


def _with_first_floats(most: int, fields: dict[str, object], call: Call) -> Call:
    return _setting([at for at, own in enumerate(call.tensors) if own.is_floating][:most], fields, call)


def _backward_passes(call: Call) -> Iterator[Change]:
    for most, words in ((1, "backward"), (len(call.tensors), "backward to all inputs")):
        yield Change("backward", "backward", words, partial(_with_first_floats, most, {"requires_grad": True}))


def _values(call: Call) -> Iterator[Change]:
    floats = [at for at, own in enumerate(call.tensors) if own.is_floating]
    for at in floats[:_MOST_TENSORS]:
        setting, of = partial(_setting_floats, at), f" in {tensor_name(at)}" * (at != floats[0])
        for words, (low, high) in _RANGES.items():
            yield Change("values", f"range{of}", f"values {words}{of}", partial(setting, {"low": low, "high": high}))
        for words, special in (("NaN", "nan"), ("infinities", "infinite")):
            yield Change("values", f"special{of}", f"with {words}{of}", partial(setting, {"special": special}))


def _setting_floats(at: int, fields: dict[str, object], call: Call) -> Call:
    return _setting([at] * call.tensors[at].is_floating, fields, call)


def _broadcasts(call: Call) -> Iterator[Change]:
    for at, tensor in enumerate(call.tensors[:_MOST_TENSORS]):
        if tensor.shape and sum(other.shape == tensor.shape for other in call.tensors) > 1:
            for words, axis in (("along its first dimension", 0), ("along its last dimension", -1), ("whole", None)):
                name = tensor_name(at)
                yield Change(
                    "broadcast", f"shape of {name}", f"{name} broadcast {words}", partial(_broadcast, at, axis)
                )


def _broadcast(at: int, axis: int | None, call: Call) -> Call:
    shape = [*call.tensors[at].shape]
    for own in range(len(shape)) if axis is None else [axis]:
        shape[own] = 1
    return call.with_tensors({at: with_shape(call.tensors[at], tuple(shape))})


def _flags(call: Call, at: int, argument: Argument) -> Iterator[Change]:
    if _FIXED.fullmatch(argument.name):
        return
    name = f"argument {at + 1}" if argument.name == "_" else argument.name
    for value in _other_values(argument, len(call.tensors[0].shape)):
        yield Change("flag", name, f"{name}={value_code(value)}", partial(_with_argument, at, value))


def _other_values(argument: Argument, dimensions: int) -> list[Value]:
    value = argument.value or Value()
    if _DIMENSION.fullmatch(argument.name):
        axes = [Value(plain=axis) for axis in range(dimensions)]
        return [value.replace(items=[axis]) for axis in axes] if value.items else axes
    if argument.choices or isinstance(value.plain, bool):
        return [Value(plain=choice) for choice in argument.choices or (False, True)]
    if value.kind == "plain" and isinstance(value.plain, float):
        return [Value(plain=number) for number in (0.5, 1.0, 2.0, 3.0)]
    parts = value.items if value.kind in ("list", "tuple") else (value,)
    numbers = [part.plain for part in parts if part.kind == "plain" and type(part.plain) is int]
    if not numbers or len(numbers) < len(parts):
        return []
    others = ([Value(plain=factor * n + step) for n in numbers] for factor, step in ((0, 1), (1, 1), (2, 0), (8, 0)))
    return [value.replace(items=own) if value.items else own[0] for own in others]


def _with_argument(at: int, value: Value, call: Call) -> Call:
    arguments = (
        *call.arguments[:at],
        call.arguments[at].model_copy(update={"value": value}),
        *call.arguments[at + 1 :],
    )
    return call.model_copy(update={"arguments": arguments})
