"""Pickles of `torch.utils.benchmark.Measurement`, written and read without torch."""

import io
import pickle
from pathlib import Path
from typing import Any

from runner.errors import InputError
from runner.model.measurements import Measurement, Results
from runner.store.pickle_data import Instance, RefusedPickle, load_plain

PICKLE_FORMAT = 1
MAX_PICKLE_BYTES = 256 << 20
_MEASUREMENT = "torch.utils.benchmark.utils.common.Measurement"
_TASK_SPEC = "torch.utils.benchmark.utils.common.TaskSpec"
_TORCH_VERSION = "torch.torch_version.TorchVersion"


def dump(results: Results) -> bytes:
    entries = {
        "torch_version": _instance(_TORCH_VERSION, (results.torch_version,)),
        "torch_config": _plain(results.torch_config),
        "num_threads": _plain(results.threads),
        **({"pil_version": _plain(results.pil_version)} if results.pil_version else {}),
        "test_results": pickle.EMPTY_LIST + b"".join(_measurement(m) + pickle.APPEND for m in results.measurements),
        "format": _plain(PICKLE_FORMAT),
    }
    return pickle.PROTO + b"\x02" + _with_items(pickle.EMPTY_DICT, entries) + pickle.STOP


def _measurement(measurement: Measurement) -> bytes:
    names = {"label": measurement.table, "sub_label": measurement.row, "description": measurement.column}
    code = {"stmt": measurement.stmt, "setup": measurement.setup, "global_setup": ""}
    task = {**code, **names, "env": measurement.env or None, "num_threads": measurement.threads}
    state = {
        "number_per_run": 1,
        "raw_times": list(measurement.seconds),
        "metadata": None,
        # What `Measurement.__post_init__` sets, which unpickling does not call.
        **dict.fromkeys(("_sorted_times", "_warnings"), ()),
        **dict.fromkeys(("_median", "_mean", "_p25", "_p75"), -1.0),
    }
    task_spec = _instance(_TASK_SPEC) + _plain(task) + pickle.BUILD
    return _instance(_MEASUREMENT) + _with_items(_plain(state), {"task_spec": task_spec}) + pickle.BUILD


def _plain(value: Any) -> bytes:
    """The opcodes of plain data. `pickle` would insist on importing torch's classes, so those are spliced in."""
    buffer = io.BytesIO()
    pickler = pickle.Pickler(buffer, protocol=2)
    pickler.fast = True  # no memo, whose numbers would collide between the pieces
    pickler.dump(value)
    return buffer.getvalue()[2:-1]


def _instance(kind: str, arguments: tuple[Any, ...] = ()) -> bytes:
    module, _, name = kind.rpartition(".")
    return pickle.GLOBAL + f"{module}\n{name}\n".encode() + _plain(arguments) + pickle.NEWOBJ


def _with_items(dictionary: bytes, entries: dict[str, bytes]) -> bytes:
    return dictionary + b"".join(_plain(key) + value + pickle.SETITEM for key, value in entries.items())


def load(path: Path) -> Results:
    if not path.is_file():
        raise InputError(f"{path} is not a file.", "Give a run folder, or pickles of measurements.")
    try:
        if path.stat().st_size > MAX_PICKLE_BYTES:
            raise RefusedPickle("it is larger than the limit of 256 MiB")
        data = path.read_bytes()
        return _results(load_plain(data, (_MEASUREMENT, _TASK_SPEC, _TORCH_VERSION)), len(data))
    except RefusedPickle as refusal:
        remedy = "Nothing in it was run. Give a pickle with `test_results`, a list of Measurements."
        raise InputError(f"{path} is refused: {refusal}.", remedy) from None


def _results(content: Any, file_size: int) -> Results:
    fields = content if isinstance(content, dict) else {"test_results": content}
    entries = fields.get("test_results")
    if not isinstance(entries, list):
        raise RefusedPickle("it has no list of measurements")
    measurements = []
    times_left = file_size  # a memo could repeat one long list of times without end
    for entry in entries:
        measurements.append(_read_measurement(entry))
        times_left -= len(measurements[-1].seconds)
        if times_left < 0:
            raise RefusedPickle("it repeats its own content")
    threads = fields.get("num_threads")
    return Results(
        torch_version=_text(fields.get("torch_version")) or "unknown",
        torch_config=_text(fields.get("torch_config")),
        threads=threads if isinstance(threads, int) else 1,
        pil_version=_text(fields.get("pil_version")) or None,
        measurements=measurements,
    )


def _read_measurement(entry: Any) -> Measurement:
    state = _state(entry, _MEASUREMENT)
    task = _state(state.get("task_spec"), _TASK_SPEC)
    calls, times, threads = state.get("number_per_run"), state.get("raw_times"), task.get("num_threads", 1)
    is_valid = all(type(number) is int and 0 < number < 2**62 for number in (calls, threads))
    if not (is_valid and isinstance(times, list | tuple) and times and all(map(_is_time, times))):
        raise RefusedPickle("a measurement has no valid times")
    stmt = _text(task.get("stmt"))
    row = _text(task.get("sub_label")) or stmt  # as in Compare
    table, column, env = (_text(task.get(name)) for name in ("label", "description", "env"))
    return Measurement(table, row, column, threads, [time / calls for time in times], stmt, env=env)


def _is_time(value: Any) -> bool:
    return type(value) in (int, float) and 1e-12 < value < 1e12


def _state(value: Any, kind: str) -> dict[str, Any]:
    if not (isinstance(value, Instance) and value.kind == kind and isinstance(value.state, dict)):
        raise RefusedPickle(f"it holds something else where a {kind.rpartition('.')[2]} belongs")
    return value.state


def _text(value: Any) -> str:
    if isinstance(value, Instance) and value.kind == _TORCH_VERSION and value.arguments:
        value = value.arguments[0]
    return value.encode(errors="replace").decode() if isinstance(value, str) else ""
