"""Recording the calls that a statement makes to torch's functions, in the form of the host's `Call`."""

from __future__ import annotations

import re
import time
from typing import Any, Callable

import torch

from .forms import form_of
from .signatures import named_arguments

_FUNCTION = re.compile(r"torch\.((Tensor|nn\.functional|linalg|fft|special|masked|ops\.aten(\.\w+)?)\.)?\w+")
# They have no work of their own to vary, or none that a variation could keep valid.
_PASSED_OVER = re.compile(r"(.*\.)?(backward|grad|requires_grad_|retain_grad|__get__|__set__|(new_)?empty\w*)")
_BACKWARD = re.compile(r"(.*\.)?(backward|grad)")
# No schema of a plain call has them.
_LEFT_OUT_KEYWORDS = ("out", "generator")
_MOST_ITEMS, _MOST_CALLS = 64, 200


class Undescribable(Exception):
    pass


def record(run: Callable[[], Any], keeps_views: bool = False) -> dict[str, Any]:
    """The different calls, each with the time of all like it. Those that they make in turn are not seen."""
    calls: dict[str, dict[str, Any]] = {}
    left_out: dict[str, str] = {}
    backward_passes: list[str] = []

    class Recording(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            name, kwargs, call, obstacle = _name_of(function), kwargs or {}, None, ""
            given = _tensors_in([args, list(kwargs.values())])
            if _BACKWARD.fullmatch(name):
                backward_passes.append(name)
            if not given or _PASSED_OVER.fullmatch(name):
                return function(*args, **kwargs)
            try:
                call = describe(name, function, args, kwargs)  # before it can change its inputs
            except Undescribable as error:
                obstacle = str(error)
            versions, started = [_version(tensor) for tensor in given], time.perf_counter()
            result = function(*args, **kwargs)
            seconds = time.perf_counter() - started
            if not (keeps_views or _has_worked(name, result, given, versions)):
                return result
            if call:
                call["returns_several"] = isinstance(result, (list, tuple))
                entry = calls.setdefault(_without_values(call), {"call": call, "seconds": seconds, "total_seconds": 0})
                entry["total_seconds"] += seconds
            else:
                left_out[name[:200]] = obstacle
            return result

    with Recording():
        run()
    for key in sorted(calls, key=lambda key: -calls[key]["total_seconds"])[_MOST_CALLS:]:
        left_out[calls.pop(key)["call"]["function"]] = f"only the {_MOST_CALLS} longest calls of a case are kept"
    entries = [own for entry in calls.values() for own in _passes_of(entry, bool(backward_passes))]
    return {"calls": entries, "left_out": dict(list(left_out.items())[:_MOST_CALLS])}


def _passes_of(entry: dict[str, Any], has_backward: bool) -> list[dict[str, Any]]:
    """The call with its gradients first, if the statement takes those. An in-place one can only be varied without."""
    call = entry["call"]
    forward = {**entry, "call": {**call, "tensors": [{**form, "requires_grad": False} for form in call["tensors"]]}}
    return [entry, forward] if has_backward and forward != entry else [forward]


def describe(name: str, function: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    if not _FUNCTION.fullmatch(name):
        raise Undescribable("it is not one of torch's own functions")
    tensors: list[Any] = []
    kept = {key: value for key, value in kwargs.items() if key not in _LEFT_OUT_KEYWORDS}
    arguments = named_arguments(name, function, args, kept)
    if kwargs.get("out") is not None:
        arguments = [
            *(own for own in arguments if own["name"] != "out"),
            {"name": "out", "is_keyword": True, "value": kwargs["out"]},
        ]
    for argument in (argument for argument in arguments if "value" in argument):
        argument["value"] = _value(argument["value"], tensors)
    if not 0 < len(tensors) <= _MOST_ITEMS or len(arguments) > _MOST_ITEMS:
        raise Undescribable(f"it needs between 1 and {_MOST_ITEMS} tensors")
    if not all(_is_plain(own) and own.dim() <= 16 and "float8" not in str(own.dtype) for own in tensors):
        raise Undescribable("it takes a tensor that is sparse, quantized or of another special kind")
    return {"function": name, "arguments": arguments, "tensors": [form_of(own, own is tensors[0]) for own in tensors]}


def _name_of(function: Any) -> str:
    name = torch.overrides.resolve_name(function) or ""
    if name.startswith("torch.functional."):  # torch has these at its top
        return name.replace(".functional", "")
    if name and not name.startswith("torch."):
        return f"torch.ops.{name}"
    own = getattr(function, "__name__", "")
    owners = {"torch": torch, "torch.nn.functional": torch.nn.functional, "torch.Tensor": torch.Tensor}
    return name or next(
        (f"{path}.{own}" for path, owner in owners.items() if getattr(owner, own, None) is function), own
    )


def _tensors_in(value: Any) -> list[Any]:
    if isinstance(value, (list, tuple)):
        return [tensor for item in value for tensor in _tensors_in(item)]
    return [value] if isinstance(value, torch.Tensor) else []


def _version(tensor: Any) -> int:
    return 0 if tensor.is_inference() else int(tensor._version)


def _has_worked(name: str, result: Any, given: list[Any], versions: list[int]) -> bool:
    """A view, or an answer about a tensor's form, is no work."""
    if re.search(r"[^_]_$|__setitem__$|\.(equal|allclose)$", name) or versions != list(map(_version, given)):
        return True
    storages = set(map(_storage_of, given))
    return any(_storage_of(tensor) not in storages for tensor in _tensors_in(result))


def _storage_of(tensor: Any) -> int:
    return int(tensor.untyped_storage().data_ptr()) if _is_plain(tensor) else id(tensor)


def _is_plain(tensor: Any) -> bool:
    is_special = tensor.is_quantized or tensor.is_nested or tensor.is_meta or tensor.layout != torch.strided
    return not is_special and type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__


def _without_values(call: dict[str, Any]) -> str:
    """A loop over a tensor's rows makes one call, and not one for each offset."""
    return repr({**call, "tensors": [{**form, "low": 0, "high": 0, "offset": 0} for form in call["tensors"]]})


def _value(value: Any, tensors: list[Any]) -> dict[str, Any]:
    """Adds those that it has not yet met to `tensors`."""
    if isinstance(value, torch.Tensor):
        if not any(value is known for known in tensors):
            tensors.append(value)
        return {"kind": "tensor", "plain": next(at for at, known in enumerate(tensors) if known is value)}
    if isinstance(value, (list, tuple)) and len(value) <= _MOST_ITEMS:
        return {"kind": "list" if isinstance(value, list) else "tuple", "items": [_value(v, tensors) for v in value]}
    if isinstance(value, slice):
        return {"kind": "slice", "items": [_value(end, tensors) for end in (value.start, value.stop, value.step)]}
    if isinstance(value, (torch.dtype, torch.memory_format, torch.layout)):
        return {"kind": "constant", "name": str(value).replace("torch.", "")}
    if value is Ellipsis or isinstance(value, torch.device):
        return {"kind": "ellipsis" if value is Ellipsis else "device"}
    if type(value).__module__ == "numpy" and getattr(value, "ndim", 1) == 0:
        value = value.item()
    if value is None or isinstance(value, (bool, int, float)) or (isinstance(value, str) and len(value) < 400):
        return {"plain": value}
    raise Undescribable(f"it takes a {type(value).__name__[:80]} that cannot be written down")
