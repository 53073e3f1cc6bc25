"""Valid calls of an operator, from the samples of PyTorch's own tests.

Importing those seeds torch and freezes its backend flags, so this process must run no case afterwards.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import re
from typing import Any, Iterator

import torch

from .calls import Undescribable, describe, record
from .tracing import Trace

_PREFIX = re.compile(r"^(torch\.)?(ops\.)?(aten(::|\.)|nn\.functional\.|F\.|Tensor\.)?")
_MOST_SAMPLES, _SAMPLES_TO_TRACE, _BACKWARD_PASSES = 150, 40, 4
_DTYPES = ("float32", "int64", "complex64", "float64", "uint8", "bool", "float16")


def samples_of(name: str) -> dict[str, Any]:
    from torch.testing._internal.common_methods_invocations import op_db

    wanted = _PREFIX.sub("", name) or None
    found = [info for info in op_db if wanted in (_PREFIX.sub("", info.name), _full_name(info))]
    found = found or [info for info in op_db if wanted in _other_names(info)]
    if not found:
        return {"samples": [], "known": list(map(_full_name, op_db))}
    return {"samples": [list(_calls_of(info)) for info in found]}


def _full_name(info: Any) -> str:
    return _PREFIX.sub("", ".".join(filter(None, (info.name, info.variant_test_name))))


def _other_names(info: Any) -> set[str]:
    return {_PREFIX.sub("", name) for name in (info.aten_name or "", *(alias.name for alias in info.aliases))}


def lines_run_by(name: str, trace: Trace) -> dict[str, list[int]]:
    """Making the samples runs operators too, which do not count."""
    from torch.testing._internal.common_methods_invocations import op_db

    ready = []
    for info in (info for info in op_db if _full_name(info) == name):
        with contextlib.suppress(Exception):
            ready += [(info.op, sample, False) for sample in _samples(info, _SAMPLES_TO_TRACE)]
            if info.supports_autograd:
                ready += [(info.op, sample, True) for sample in _samples(info, _BACKWARD_PASSES, requires_grad=True)]
    trace.take()
    for operator, sample, has_backward in ready:
        with contextlib.suppress(Exception):
            out = operator(sample.input, *sample.args, **sample.kwargs)
            if has_backward:
                out = out[0] if isinstance(out, (list, tuple)) else out
                out.backward(out.detach())
    return trace.take().ran


def _samples(info: Any, most: int, requires_grad: bool = False) -> Iterator[Any]:
    dtype = next(getattr(torch, name) for name in _DTYPES if getattr(torch, name) in info.supported_dtypes("cpu"))
    torch.manual_seed(0)
    # `sample_inputs` would search the stack for a running test, for each sample.
    return itertools.islice(info.sample_inputs_func(info, "cpu", dtype, requires_grad), most)


def _calls_of(info: Any) -> Iterator[dict[str, Any]]:
    with contextlib.suppress(Exception):  # some samples need another package
        for sample in _samples(info, _MOST_SAMPLES):
            with contextlib.suppress(Undescribable, RuntimeError):
                yield from _described(info, (sample.input, *sample.args), sample.kwargs)


def _described(info: Any, args: Any, kwargs: dict[str, Any]) -> list[dict[str, Any]]:
    """OpInfo wraps some operators, to seed them or to order their arguments. Then the call has to be seen."""
    for name in (f"torch.{info.name}", f"torch.Tensor.{info.name}"):
        if functools.reduce(lambda owner, part: getattr(owner, part, None), name.split(".")[1:], torch) is info.op:
            call = describe(name, info.op, args, kwargs)
            return [{**call, "returns_several": isinstance(info.op(*args, **kwargs), (list, tuple))}]
    seen = [entry["call"] for entry in record(lambda: info.op(*args, **kwargs), keeps_views=True)["calls"]]
    return [call for call in seen if call["function"].rpartition(".")[2] == info.name.rpartition(".")[2]][-1:]
