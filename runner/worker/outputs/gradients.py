"""The gradients that a call computes and does not leave behind, as when it ends in `zero_grad()`."""

from __future__ import annotations

import contextlib
from typing import Any, Iterator

import torch

_MOST_ELEMENTS = 1 << 26


@contextlib.contextmanager
def passing_gradients(parameters: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """From trainable tensors by their paths. What it gives is filled once the block has ended."""
    watches, elements = {}, 0
    for path, parameter in parameters.items():
        if elements + parameter.numel() <= _MOST_ELEMENTS:
            elements += parameter.numel()
            with contextlib.suppress(Exception):  # an exotic tensor is no reason to fail the case
                watches[path] = _Watch(parameter)
    found: dict[str, Any] = {}
    try:
        yield found
    finally:
        for watch in watches.values():
            watch.close()
    found.update({f"the gradient of {path}": watch.first for path, watch in watches.items() if watch.is_lost()})


class _Watch:
    def __init__(self, parameter: Any) -> None:
        self._parameter, self._had_hooks = parameter, parameter._backward_hooks is not None
        self._earlier = _version_of(parameter.grad)
        self.first: Any = None
        self._hook = parameter.register_hook(self._keep)

    def _keep(self, gradient: Any) -> None:
        # A compiler's stand-in for a tensor is of another type.
        if self.first is None and type(gradient) is torch.Tensor and gradient.layout == torch.strided:
            self.first = gradient.detach().clone(memory_format=torch.contiguous_format)

    def close(self) -> None:
        self._hook.remove()
        if not self._had_hooks:  # even an empty list of hooks makes each backward pass call Python
            self._parameter._backward_hooks = None

    def is_lost(self) -> bool:
        left = self._parameter.grad
        return self.first is not None and (_version_of(left) in (None, self._earlier) or not left.any())


def _version_of(gradient: Any) -> tuple[int, int] | None:
    return None if gradient is None else (id(gradient), gradient._version)
