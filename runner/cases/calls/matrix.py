"""Calls as an ordinary matrix."""

import json
from collections.abc import Mapping

from runner.cases.calls.code import call_code, input_code, tensor_name
from runner.cases.expand import expand
from runner.cases.matrix_file.grid import read_grid
from runner.model.call import Call
from runner.model.experiment import Options
from runner.model.matrix import Case, Matrix, Variant

FILE = "findings.yaml"
STATEMENT = "call()"
# For a setup. An operator that asks for more then raises, and takes nothing from the machine.
MEMORY_LIMIT = "import resource; resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))"


def case_for(call: Call, matrix: Matrix, device: str) -> Case:
    """One that is listed nowhere."""
    prelude = "\n".join(map(" = ".join, _objects(call, device).items()))
    return Case("", 0, matrix, {}, call.threads, call_code(call), (Variant(stmt=STATEMENT),), prelude)


def matrix_of(calls: Mapping[str, Call], like: Matrix, options: Options) -> Matrix:
    """`calls` are by their labels. `like` gives the names, the setup, the tolerance and the environment."""
    names = [*map(tensor_name, range(max(len(call.tensors) for call in calls.values())))]
    has_out = any("out" in input_code(call, options.device) for call in calls.values())
    names += ["out", "call"] if has_out else ["call"]
    threads = sorted({call.threads for call in calls.values()})
    lines = [f"name: {like.name}", 'label: "{name}"', f"objects: [{', '.join(names)}]", "axes:", "  case:"]
    for label, call in calls.items():
        objects = dict.fromkeys(names, "None") | _objects(call, options.device)
        lines += [f"    - name: {json.dumps(label)}", *(f"      {n}: {json.dumps(o)}" for n, o in objects.items())]
    lines += [f"threads: {threads}"] * (threads != [1]) + ["exclude:"] * (len(threads) > 1)
    for label, call in calls.items() if len(threads) > 1 else ():
        lines.append(f"  - {{name: {json.dumps(label)}, threads: {[n for n in threads if n != call.threads]}}}")
    tolerance = {**like.tolerance.get("*", {}), **{name: own for name, own in like.tolerance.items() if name != "*"}}
    keys = {"tolerance": tolerance, "env": like.env, "setup": like.setup}
    lines += [f"{key}: {json.dumps(value).replace('Infinity', '.inf')}" for key, value in keys.items() if value]
    text = "\n".join([*lines, f"stmt: {STATEMENT}", ""])
    (matrix,) = expand([read_grid(text, like.file, [*like.arguments])], options)
    return matrix


def _objects(call: Call, device: str) -> dict[str, str]:
    return {**input_code(call, device), "call": f"lambda: {call_code(call)}"}
