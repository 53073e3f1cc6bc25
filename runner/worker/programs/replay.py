"""For repro scripts: runs a program up to one timing, and times that."""

from __future__ import annotations

import os
import sys
import time
from typing import Any

import torch

from ..dynamo import DynamoWatch
from ..errands import Errand, Reach
from ..timing.clock import Clock
from .stage import Stage


def replay(program: dict[str, Any], timing: dict[str, Any], folder: str, once: bool) -> None:
    """An empty key runs it to its end. This ends the process, with the program where it is."""
    stage, clock = Stage(program, folder, DynamoWatch()), Clock(program["device"], False)

    def at_the_timing(statement: Any) -> Errand:
        try:
            if isinstance(statement, Exception):
                raise statement
            started, output = time.perf_counter(), statement.call()
            clock.synchronize()
            if isinstance(output, torch.Tensor) and output.layout == torch.strided and not output.is_quantized:
                print(
                    "output", output.dtype, tuple(output.shape), "strides", output.stride(), "sum", output.sum().item()
                )
            if once:
                print(f"{(time.perf_counter() - started) * 1e6:.2f} us for the first call")
            else:
                calls = max(1, round(5e8 / clock.guess_nanoseconds(statement, [])))
                print(f"{clock.nanoseconds(statement, calls, (), 0, False) / calls / 1e3:.2f} us per call")
            code = 0
        except Exception as error:
            print(stage.describe_error(error), file=sys.stderr)
            code = 1
        sys.stdout.flush()
        os._exit(code)

    stage.runs_every_timing = not timing["key"]
    stage.run(Reach(timing["key"], {}, 0, True, timing["passes"] if timing["is_whole"] else 1), at_the_timing)
