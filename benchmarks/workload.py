"""The cases that the calibration times, with a slowdown that can be planted in them."""

from pathlib import Path

import yaml

from runner.cases.expand import load_matrices
from runner.cases.matrix_file.load import shipped_matrices
from runner.model.experiment import Options
from runner.model.matrix import Case, cases_of

# Real extra work: the head makes 21 calls where the base makes 20.
CALLS_VARIABLE, USUAL_CALLS, SLOWED_CALLS = "CALLS", "20", "21"
LONG_CALLS, SLOWED_LONG_CALLS = "50", "51"
# Twenty of these calls last as long as one call of the whole matrix does, from 0.6 to 10 ms.
SHORT_CASES = ("memory_format=channels_last", "sizes=core", "variant=torch")
# Few, because pyperf imports torch eleven times for every case and side.
SHARED_CASES = ("memory_format=channels_last", "size=256", "out=32,224", "channels=3", "variant=torch")
# 2.1.0 made it several times as fast.
CLEAR_CASE = ("memory_format=channels_last", "size=712", "out=32", "channels=3", "antialias=false", "variant=torch")
# Matrices in tests/data/faults whose head has a cost that short blocks in turns would hide.
HIDDEN_COSTS = (
    *("collector", "fresh-pages", "small-fresh-pages", "rare-call", "every-second-call", "every-fifth-call"),
    *("by-the-clock", "background-write", "deep-buffer", "slow-loader", "small-cache"),
)


def write_repeated_matrix(folder: Path) -> Path:
    """interp.yaml, with each statement repeated as often as the environment says."""
    matrix = yaml.safe_load(shipped_matrices()["interp"].read_text())
    matrix["setup"] += f"import os\ncalls = range(int(os.environ['{CALLS_VARIABLE}']))\n"
    matrix["variants"] = {"torch": {"stmt": f"for _ in calls: {matrix['variants']['torch']['stmt']}"}}
    path = folder / "repeated.yaml"
    path.write_text(yaml.safe_dump(matrix, sort_keys=False))
    return path


def write_tiny_matrix(folder: Path) -> Path:
    """Calls that are little more than torch's dispatch."""
    statements = ["F.relu(x)", "x + x", "x.view(-1)", "x.sum()", "F.avg_pool2d(x, 16)", "F.interpolate(x, 16)"]
    setup = "import torch.nn.functional as F\nx = torch.ones(1, 3, 32, 32)"
    path = folder / "tiny.yaml"
    path.write_text(yaml.safe_dump({"setup": setup, "variants": {code: code for code in statements}, "compare": []}))
    return path


def write_long_matrix(folder: Path) -> Path:
    """One call of about a second: as many products as the environment says."""
    setup = f"import os\nx = torch.rand(1000, 1000)\ncalls = range(int(os.environ['{CALLS_VARIABLE}']))"
    path = folder / "long.yaml"
    path.write_text(yaml.safe_dump({"setup": setup, "stmt": "for _ in calls: x @ x"}))
    return path


def cases_in(matrix: Path, only: tuple[str, ...] = ()) -> list[Case]:
    return cases_of(load_matrices({"matrix": [str(matrix)]}, Options(only=only)))


def setup_of(case: Case) -> str:
    """For the tools that take plain code."""
    variables = "".join(f"{name} = {value!r}\n" for name, value in {**case.values, "device": "cpu"}.items())
    return f"{variables}{case.matrix.setup}torch.set_num_threads(1)\n"
