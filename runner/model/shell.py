"""The variables of the user's shell that bear on a run's times, and so belong in the command that repeats it."""

import re
from collections.abc import Mapping

from runner.model.harmless import is_harmless

# They give a script its thread count. torch goes by the first that is set.
THREAD_VARIABLES = ("MKL_NUM_THREADS", "OMP_NUM_THREADS")
_TUNING = re.compile(
    r"(ATEN|ONEDNN|DNNL|MKL|FBGEMM|G?OMP|KMP|MALLOC|GLIBC|PYTORCH|TORCH(?!_AB_)[A-Z]*|CUBLAS|CUDA_(MODULE|LAUNCH))_\w+"
)


def tuning_in(shell: Mapping[str, str], has_a_program: bool, runs_on_the_host: bool) -> dict[str, str]:
    """Only a build on the host inherits any. A matrix has its own thread counts."""
    counts = {name: shell.get(name, "").partition(",")[0].strip() for name in THREAD_VARIABLES if has_a_program}
    inherited = (name for name in shell if runs_on_the_host and _TUNING.fullmatch(name))
    found = {name: shell[name] for name in inherited if name not in THREAD_VARIABLES and is_harmless(name, shell[name])}
    found |= {name: text for name, text in counts.items() if re.fullmatch(r"[1-9][0-9]{0,2}", text)}
    return dict(sorted(found.items()))
