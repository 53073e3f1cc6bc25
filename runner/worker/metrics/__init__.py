"""The figures beside the time. The host reads this too, so a metric imports torch only when it measures.

Each module has a `NAME` for JSON, a `TITLE`, a `UNIT`, and `measure(call)`, which gives a number or None.
"""

from . import compile_time, peak_memory

METRICS = (peak_memory, compile_time)
