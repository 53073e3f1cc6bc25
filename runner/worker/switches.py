"""Process-wide settings that no Python variable shows, and that have to be asked for."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import re
import sys
import warnings
from typing import Any, Callable, Dict, NamedTuple

import numpy
import torch

Settings = Dict[str, Any]

# torch's getters are found by their names, so that those of later releases are found too.
_GETTER = re.compile(
    r"_?(get|is)_\w*(enabled|allow|benchmark|determin|precision|preferred|qengine|_sdp|autocast_\w+_dtype|optimize)\w*"
    r"|_jit_(?!set_|pass_|nvfuser_)\w+_enabled|_jit_can_fuse_on_\w+|_len_torch_\w+_stack|_get_default_device"
)
# Apart from the others, which are read and written with warnings turned off.
_FILTERS = "warning_filters"
_SDP_GETTER = re.compile(r"_get_(\w+)_sdp_enabled")
_HOOK_REGISTRIES = ("torch.nn.modules.module", "torch.optim.optimizer")
_PRECISION_OWNERS = ("", "cuda.matmul", "cudnn", "cudnn.conv", "cudnn.rnn", "mkldnn", "mkldnn.matmul", "mkldnn.conv")


class _Switch(NamedTuple):
    read: Callable[[], Any]
    # None where a change cannot be taken back.
    write: Callable[[Any], Any] | None = None


@functools.lru_cache(maxsize=None)
def _switches() -> dict[str, _Switch]:
    natives = vars(torch._C) if hasattr(torch, "_C") else {}
    switches = {name: _Switch(natives[name], _setter(name, natives)) for name in natives if _GETTER.fullmatch(name)}
    for path in _PRECISION_OWNERS:
        switches[f"{path}.fp32_precision"] = _Switch(functools.partial(_backend_attribute, f"{path}.fp32_precision"))
    switches.update(
        {
            "default_dtype": _Switch(torch.get_default_dtype, torch.set_default_dtype),
            "flush_denormal": _Switch(lambda: sys.float_info.min / 2 == 0, lambda on: torch.set_flush_denormal(on)),
            "numpy_errors": _Switch(numpy.geterr, lambda errors: numpy.seterr(**errors)),
            "printing": _Switch(lambda: dict(vars(torch._tensor_str.PRINT_OPTS)), _set_printing),
            "log_levels": _Switch(_log_levels, _set_log_levels),
            "working_folder": _Switch(os.getcwd, os.chdir),
            "global_hooks": _Switch(_count_global_hooks),
            "saved_tensor_hooks": _Switch(_has_saved_tensor_hooks),
        }
    )
    readings = _read(switches)
    # What fails at the start needs an argument, or is not in this version. A new object each time is no setting.
    return {name: switches[name] for name, value in _read(switches).items() if readings[name] == value is not None}


def _setter(getter: str, natives: dict[str, Any]) -> Callable[[Any], Any] | None:
    plain = re.sub(r"^_?(get|is)_", "", getter)
    names = [f"_set_{plain}", f"set_{plain}", getter.replace("_jit_", "_jit_set_")]
    if sdp := _SDP_GETTER.fullmatch(getter):
        names.append(f"_set_sdp_use_{sdp[1]}")
    return next((natives[name] for name in names if name in natives and name != getter), None)


def _backend_attribute(path: str) -> Any:
    return functools.reduce(getattr, filter(None, path.split(".")), torch.backends)


def _set_printing(options: dict[str, Any]) -> None:
    for name in vars(torch._tensor_str.PRINT_OPTS).keys() - options.keys():
        delattr(torch._tensor_str.PRINT_OPTS, name)
    vars(torch._tensor_str.PRINT_OPTS).update(options)


def _log_levels() -> dict[str, int]:
    """torch sets those of its own loggers when it first needs them."""
    loggers = {"": logging.root, **logging.root.manager.loggerDict}.items()
    levels = ((name, getattr(logger, "level", 0)) for name, logger in loggers if not name.startswith("torch"))
    return {name: level for name, level in levels if level}


def _set_log_levels(levels: dict[str, int]) -> None:
    for name in {*levels, *_log_levels()}:
        logging.getLogger(name).setLevel(levels.get(name, logging.NOTSET))


def _count_global_hooks() -> int:
    modules = (vars(sys.modules[name]) for name in _HOOK_REGISTRIES if name in sys.modules)
    registries = (value for module in modules for name, value in module.items() if name.startswith("_global_"))
    return sum(len(registry) for registry in registries if isinstance(registry, dict))


def _has_saved_tensor_hooks() -> bool:
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None


def _read(switches: dict[str, _Switch]) -> Settings:
    settings = dict.fromkeys(switches)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name, switch in switches.items():
            with contextlib.suppress(Exception):  # some refuse once a newer interface has been used
                settings[name] = switch.read()
    return settings


def read_settings() -> Settings:
    return {**_read(_switches()), _FILTERS: list(warnings.filters)}


def changed_modes(before: Settings) -> dict[str, str]:
    """Each switch that can bear on a later result, with its value if that is no longer the one of `before`."""
    now = _read(_switches())
    return {name: repr(now[name])[:80] * (now[name] != before[name]) for name in now if name != "log_levels"}


def write_settings(wanted: Settings) -> bool:
    """False if some could not be put back."""
    now = read_settings()
    if now == wanted:
        return True
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name, switch in _switches().items():
            if switch.write and now[name] != wanted[name]:
                with contextlib.suppress(Exception):
                    switch.write(wanted[name])
    warnings.resetwarnings()  # also forgets which warnings have been shown
    warnings.filters[:] = wanted[_FILTERS]  # type: ignore[index]
    return read_settings() == wanted
