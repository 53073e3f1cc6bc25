"""Readings of a clock that know where they were made, so that a run shows which are set against each other."""

from __future__ import annotations

import datetime
import operator
from typing import Any, Callable


class Stamp:
    """It has a number's or a date's value. What is computed from one stamp alone is a stamp again."""

    mark: Any = None
    # Is told the marks of two that meet.
    on_meeting: Callable[[Any, Any], None] | None = None

    def __reduce_ex__(self, protocol: Any) -> Any:
        value = _plain(self)
        return value.__reduce_ex__(protocol) if isinstance(value, datetime.datetime) else (type(value), (value,))


class _Seconds(Stamp, float):
    pass


class _Nanoseconds(Stamp, int):
    pass


class _Date(Stamp, datetime.datetime):
    pass


def stamped(value: Any, mark: Any, on_meeting: Callable[[Any, Any], None] | None) -> Any:
    stamp: Any
    if type(value) is datetime.datetime:
        stamp = _Date.combine(value.date(), value.timetz())
    elif type(value) in (int, float):
        stamp = _Seconds(value) if type(value) is float else _Nanoseconds(value)
    else:
        return value
    stamp.mark, stamp.on_meeting = mark, on_meeting
    return stamp


def _plain(value: Any) -> Any:
    if isinstance(value, _Date):
        return datetime.datetime.combine(value.date(), value.timetz())
    return float(value) if isinstance(value, _Seconds) else int(value) if isinstance(value, _Nanoseconds) else value


def _method(function: Callable[..., Any], is_reflected: bool = False) -> Callable[..., Any]:
    def method(own: Stamp, *others: Any) -> Any:
        operands = [_plain(value) for value in (own, *others)]
        result = function(*(operands[::-1] if is_reflected else operands))
        if not (others and isinstance(others[0], Stamp)):
            return stamped(result, own.mark, own.on_meeting)
        if own.on_meeting and others[0].on_meeting:
            own.on_meeting(own.mark, others[0].mark)
        return result

    return method


for _name in ("add", "sub", "mul", "truediv", "floordiv"):
    setattr(Stamp, f"__r{_name}__", _method(getattr(operator, _name), is_reflected=True))
for _name in ("add", "sub", "mul", "truediv", "floordiv", "neg", "lt", "le", "gt", "ge"):
    setattr(Stamp, f"__{_name}__", _method(getattr(operator, _name)))
