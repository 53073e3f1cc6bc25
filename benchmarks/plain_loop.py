"""The loop that a user would write by hand, against which the runner's ratios are held."""

import os
import subprocess
from collections.abc import Mapping

_PROGRAM = """
import sys, time, torch
scope = {"torch": torch}
exec(sys.argv[1], scope)
exec("def _statement():\\n    " + sys.argv[2], scope)
call = scope["_statement"]

def seconds_of_a_call(duration):
    calls, began = 0, time.perf_counter()
    while time.perf_counter() - began < duration:
        call()
        calls += 1
    return (time.perf_counter() - began) / calls

seconds_of_a_call(float(sys.argv[3]))
print(seconds_of_a_call(3))
"""


def speedup(python: str, setup: str, stmt: str, warm_up_seconds: float) -> float:
    """Of a process with the variable HEAD against one without it, one after the other."""

    def seconds(side: Mapping[str, str]) -> float:
        command = [python, "-c", _PROGRAM, setup, stmt, str(warm_up_seconds)]
        return float(subprocess.check_output(command, env={**os.environ, "OMP_NUM_THREADS": "1", **side}))

    return seconds({}) / seconds({"HEAD": "1"})
