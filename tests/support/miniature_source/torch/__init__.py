"""Just enough of torch for a worker to start. It stands in where a test needs many builds, or a compile."""

import ctypes
import pathlib
import time
from types import SimpleNamespace as Namespace

import numpy

from . import cost, version

__version__ = version.__version__
__config__ = Namespace(show=lambda: "PyTorch built with:\n  - GCC 12.2\n", parallel_info=lambda: "")
Tensor, dtype, device = (type(name, (), {}) for name in ("Tensor", "dtype", "device"))
nn = Namespace(Module=type("Module", (), {}))
cuda = Namespace(is_initialized=lambda: False)
backends = Namespace(mkldnn=Namespace(), cudnn=Namespace(), cuda=Namespace(matmul=Namespace()))
_generator = {"seed": 0}
default_generator = Namespace(manual_seed=lambda seed: _generator.update(seed=seed))
is_grad_enabled = get_default_dtype = are_deterministic_algorithms_enabled = get_float32_matmul_precision = bool
set_grad_enabled = set_default_dtype = use_deterministic_algorithms = set_float32_matmul_precision = bool
_threads = [1]


def set_num_threads(threads):
    _threads[0] = threads


def get_num_threads():
    return _threads[0]


def initial_seed():
    return _generator["seed"]


def get_rng_state():
    return numpy.zeros(1)


def manual_seed(seed):
    pass


def set_rng_state(state):
    pass


def ones(size, device):
    return numpy.ones(size)


def work():
    end = time.perf_counter() + cost.SECONDS
    while time.perf_counter() < end:
        pass


def compiled_answer():
    return ctypes.CDLL(str(pathlib.Path(__file__).with_name("libkernel.so"))).answer()
