"""The pieces of code that the repro script of a program's row is put together from. Each has only those it needs."""

MEASURE = '''
TIMED = {code}

def measure(variables):
    """Ends the process, with the program where it is."""
    torch.set_num_threads({threads})
    importlib.reload(timeit)  # in place of any stand-in
    exec(TIMED, variables)
    sys.stdout.flush()
    os._exit(0)
'''

WITHHELD = """
# From the position of each argument whose value the run has not stored to the argument's start.
WITHHELD = {starts!r}
if len(sys.argv) - 1 != len(WITHHELD):
    sys.exit({message!r})
for (position, start), value in zip(WITHHELD.items(), sys.argv[1:]):
    ARGUMENTS[position] = start + value
"""

PLACE = """
# The row is timed when the script first comes through these lines with these values.
LINES, VARIABLES, FOLDER = {lines!r}, {variables}, os.getcwd()

def is_the_row():
    frames = [own.frame for own in inspect.stack(0)[::-1] if own.filename.startswith(FOLDER + os.sep)]
    lines = dict.fromkeys(f"{{os.path.relpath(own.f_code.co_filename, FOLDER)}}:{{own.f_lineno}}" for own in frames)
    seen = {{name: value for own in frames for name, value in own.f_locals.items() if name in VARIABLES}}
    texts = {{n: str(getattr(v, "__name__", None) or getattr(v, "shape", None) or v) for n, v in seen.items()}}
    return (list(lines), texts) == (LINES, VARIABLES)
"""

CLOCK = """
def stop_for_the_row():
    frame = sys._getframe(1)
    if is_the_row():
        measure(frame.f_globals if frame.f_locals is frame.f_globals else {**frame.f_globals, **frame.f_locals})

builtins.stop_for_the_row = stop_for_the_row
"""

TIMEIT = '''
class Timer(timeit.Timer):
    """Also behind torch's Timer. Any other than the row's makes one call, and says that it took a second."""

    def __init__(self, stmt="pass", setup="pass", timer=timeit.default_timer, globals=None):
        super().__init__(stmt, setup, timer, globals)
        self.is_the_row, self.has_run, self.made_with = is_the_row(), False, (stmt, setup, globals or {})

    def timeit(self, number=1_000_000):
        stmt, setup, variables = self.made_with
        if self.is_the_row:
            variables = {**variables, **({"fn": stmt} if callable(stmt) else {})}
            variables.update({"setup": setup} if callable(setup) else {})
            exec("setup()" if callable(setup) else setup, variables)
            measure(variables)
        if not IS_PROTECTED:
            return super().timeit(number)
        if number and not self.has_run:
            self.has_run = super().timeit(1)
        return float(number)

timeit.Timer = Timer
'''

DO_BENCH = '''
def do_bench(fn, warmup=0, rep=0, grad_to_none=None, quantiles=None, **more):
    """Any other than the row's times one call."""
    if is_the_row():
        measure({"fn": fn, "setup": lambda: [setattr(tensor, "grad", None) for tensor in grad_to_none]})
    started = time.perf_counter()
    fn()
    milliseconds = 1e3 * (time.perf_counter() - started)
    return [milliseconds] * len(quantiles) if len(quantiles or ()) > 1 else milliseconds

if not importlib.util.find_spec("triton"):  # a CPU build has none
    sys.modules["triton.testing"] = types.SimpleNamespace(do_bench=None)
    sys.modules["triton"] = types.SimpleNamespace(testing=sys.modules["triton.testing"])
testing = importlib.import_module("triton.testing")
real_do_bench = testing.do_bench
# A compiler times its candidates with it too.
testing.do_bench = testing.do_bench_cudagraph = lambda *args, **kwargs: (
    do_bench if sys._getframe(1).f_code.co_filename.startswith(FOLDER) else real_do_bench
)(*args, **kwargs)
'''

SHELL = '''
def magic(*words):
    """Stands in for IPython. Any other %time or %timeit than the row's is run once."""
    frame, (name, _, line) = sys._getframe(1), " ".join(words[:2]).strip().lstrip("%").partition(" ")
    code = [re.sub(r"^\\s*(-[nrp]\\s*\\d+\\s*|-[tcqo]+(\\s+|$))*", "", line), textwrap.dedent("".join(words[2:]))]
    variables = {{**frame.f_globals, **frame.f_locals}}{stop}
    started = time.perf_counter()
    if name in ("time", "timeit"):
        exec("\\n".join(code), frame.f_globals if name == "time" and frame.f_locals is frame.f_globals else variables)
    print(*words[:2], "took", took := time.perf_counter() - started, "s")
    return types.SimpleNamespace(average=took, stdev=0.0, best=took, worst=took, loops=1, repeat=1, timings=[took])

shell = types.SimpleNamespace(magic=magic, run_line_magic=magic, run_cell_magic=magic, system=print)
builtins.get_ipython, builtins.display = lambda: shell, print
'''
STOP_AT_A_MAGIC = """
    if is_the_row():
        exec(code[0] if code[1].strip() and name == "timeit" else "", variables)
        measure(variables)"""
IPYTHON = 'importlib.import_module("IPython").get_ipython = get_ipython'

PROTECTION = '''
def protect():
    """So that no time of a shortened run reaches a file of yours. Linux does it from 6.2 on, with Landlock."""
    libc, rights = ctypes.CDLL(None), 0x7FF2
    rules = libc.syscall(444, struct.pack("=Q", rights), 8, 0)
    caches = [place for name, place in os.environ.items() if re.search("CACHE|(HF|TORCH|TRITON)_HOME", name)]
    places = map(os.path.expanduser, [os.getcwd(), "/dev", "/proc", "~/.cache", "~/.nv", *caches])
    for place in filter(os.path.isdir, places):
        libc.syscall(445, rules, 1, struct.pack("=Qi", rights, os.open(place, os.O_PATH)), 0)
    return not (libc.prctl(38, 1, 0, 0, 0) or libc.syscall(446, rules, 0))

os.environ["TMPDIR"] = os.environ["TRITON_HOME"] = tempfile.tempdir = os.getcwd()
IS_PROTECTED = sys.platform == "linux" and protect()
'''

_RUN = """
sys.argv = [os.path.abspath({file!r}), *ARGUMENTS]
{run}
"""
SCRIPT = _RUN + 'sys.exit("The script has ended without coming to the row.")\n'
WHOLE_SCRIPT = "# The script runs as a whole, and gives its own times. The row is at {line!r}." + _RUN

OPERATOR = """
import benchmark_core

runpy.run_path({file!r})
registered = [(config, *rest) for configs, *rest in benchmark_core.BENCHMARK_TESTER for config in configs]
config, kind, _, is_backward, *function = registered[{number}]
arguments = {{name: value for part in config for name, value in part.items() if name != "tags"}}
print(kind.__name__, arguments)
if function and function[0]:
    arguments["op_func"] = function[0]["op_func"]
op = kind()
op._set_backward_test(is_backward)
op.init(**arguments)
if (with_gradient := {inputs}) > 0:  # otherwise all inputs have one
    op._pass_count, op._auto_set_counter = with_gradient, 0
    op.init(**arguments)
inputs = tuple(op.inputs.values())
if not is_backward:
    for module in (part for part in vars(op).values() if isinstance(part, torch.nn.Module)):
        module.requires_grad_(False)
measure({{"mean": op.forward(*inputs).mean()}} if is_backward else {{"op": op, "inputs": inputs}})
"""

WHOLE_SUITE = """
import pytest

sys.exit(pytest.main(["-o", "addopts=", "--capture=no", "--quiet", "--rootdir=.", *ARGUMENTS, *{tests!r}]))
"""
SUITE = """
import pytest
from pytest_benchmark.fixture import BenchmarkFixture

def pedantic(fixture, fn, args=(), kwargs=None, setup=None, **more):
    set_up = lambda: (setup and setup()) or (args, kwargs or {{}})
    measure(dict(zip(("args", "kwargs"), set_up()), fn=fn, set_up=set_up))

class WithOnlyTheMarker:
    def pytest_pyfunc_call(self, pyfuncitem):
        if "benchmark" not in pyfuncitem.fixturenames:
            pedantic(None, pyfuncitem.obj, (), {{n: pyfuncitem.funcargs[n] for n in pyfuncitem._fixtureinfo.argnames}})

BenchmarkFixture.pedantic = pedantic
BenchmarkFixture.__call__ = lambda fixture, fn, /, *args, **kwargs: pedantic(fixture, fn, args, kwargs)
options = ["-o", "addopts=", "--capture=no", "--quiet", "--rootdir=.", *ARGUMENTS]
sys.exit(pytest.main([*options, *{tests!r}], plugins=[WithOnlyTheMarker()]))
"""
