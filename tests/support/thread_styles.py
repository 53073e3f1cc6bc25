"""Scripts in the styles of threads of pytorch/pytorch, each with the labels of the rows that its author would expect.

The scripts are our own. Their repeat counts are far too high to be run as they stand.
"""

STYLES = {
    # A clock around each of two calls, inside a loop that repeats both.
    66249: (
        """
import math, time
import numpy as np
import torch

spent = {"torch": 0, "numpy": 0}
ramp = torch.linspace(0, 1, 4000)
for i in range(5_000_000):
    begin = time.time()
    ours = torch.cos(ramp * math.pi)
    spent["torch"] += time.time() - begin
    begin = time.time()
    theirs = np.cos(ramp.numpy() * math.pi)
    spent["numpy"] += time.time() - begin
assert np.allclose(ours, theirs, atol=1e-5)
print(spent["torch"] / spent["numpy"])
""",
        ["torch.cos(ramp * math.pi)", "np.cos(ramp.numpy() * math.pi)"],
    ),
    # A graph that is built untimed in each pass, and a backward pass that can run only once on it.
    2560: (
        """
import time
import torch

total = 0
for i in range(1_000_000):
    h = torch.randn(1, 32, requires_grad=True)
    for i in range(3):
        h = torch.nn.Linear(32, 32)(h)
    size = h.norm()
    t1 = time.time()
    size.backward()
    t2 = time.time()
    total += t2 - t1
print("time:", total)
""",
        ["size.backward()"],
    ),
    # One call between two readings, and then a loop between two more, with `time` imported by its name.
    140000: (
        """
import torch
from time import time

if __name__ == "__main__":
    torch.set_num_threads(1)
    volume = torch.rand(2, 32, 32, 32)
    start = time()
    _ = torch.argmin(volume, 0)
    print(f"3D:\\t {time() - start}")
    plane = torch.rand(2, 64, 64)
    start = time()
    for _ in range(250_000_000):
        _ = torch.argmin(plane, 0)
    print(f"2D:\\t {time() - start}")
""",
        ["torch.argmin(volume, 0)", "torch.argmin(plane, 0)"],
    ),
    # A reading that is never used, and a loop that feeds each result into the next call.
    7941: (
        """
import gc, time, torch

began = time.time()
gc.collect()
values = torch.randn(50, 50)
began = time.time()
for _ in range(500_000_000):
    values = values.t()
    values = values.cos()
print("elapsed: " + str(time.time() - began))
""",
        ["values = values.t(); values = values.cos()"],
    ),
    # `timeit` with its setup in an f-string, and the repeat count among the loop variables.
    32986: (
        """
import timeit
for dtype in ("torch.double", "torch.float"):
    for n, t in [(1000, 100_000_000), (5000, 10_000_000)]:
        print(f"numel() == {n} for {t} times, dtype={dtype}")
        setup = f"import torch; m = torch.nn.SiLU(); a = torch.linspace(-2, 2, {n}, dtype={dtype})"
        print(timeit.timeit("m(a)", setup=setup, number=t))
""",
        [
            f"m(a) dtype=torch.{dtype} n={n} t={t}"
            for dtype in ("double", "float")
            for n, t in ((1000, 100_000_000), (5000, 10_000_000))
        ],
    ),
    # Lines of an IPython session.
    31271: (
        """
import torch
torch.set_num_threads(1)
source = torch.zeros(10_000, dtype=torch.int16)
target = torch.zeros(10_000)
%timeit target.copy_(source)
result = %timeit -o -n 1000000000 source.float()
print(result.average / result.best)
""",
        ["target.copy_(source)", "source.float()"],
    ),
    # A Timer inside a helper that is called several times in one statement, and `Compare` at the end.
    42959: (
        """
import torch
from torch.utils.benchmark import Compare, Timer

def measure(what, signal, fn):
    names = {"fn": fn, "signal": signal}
    timer = Timer("fn(signal)", globals=names, label="Samples", sub_label=what, description=str(len(signal)))
    return timer.blocked_autorange(min_run_time=3000)

results = []
for n in [400, 4000]:
    results.extend([
        measure("convert", torch.randint(9, (n,), dtype=torch.int16), lambda s: s.float()),
        measure("scale", torch.rand(n), lambda s: s / 9),
    ])
Compare(results).print()
""",
        [f"Samples | {what} | {n}" for n in (400, 4000) for what in ("convert", "scale")],
    ),
    # Timers over a product and over thread counts, each run again until it is precise.
    40161: (
        """
import itertools, time
import torch
import torch.utils.benchmark as utils

def main():
    began, results = time.time(), []
    for batch, size in itertools.product([2], [8, 16]):
        a = torch.rand(batch, size, size) / size
        for num_threads in [1, 2]:
            timer = utils.Timer("a.det()", globals={"a": a}, label="det", description=f"{size}x{size}",
                                num_threads=num_threads)
            for replicate in range(5):
                results.append(timer.blocked_autorange(min_run_time=1000))
    utils.Compare(results).print()
    print(f"All done in {time.time() - began:.0f} s")

main()
""",
        [f"det | {size}x{size} batch=2 size={size}" for size in (8, 16) for _ in range(2)],
    ),
    # A helper with its own warm-up and loop, which is given the function to time.
    93634: (
        """
import time
import torch

def synchronize():
    if torch.cuda.is_available():
        torch.cuda.synchronize()

def timed(model, step, inputs, times=200_000_000, warmups=100_000_000):
    for _ in range(warmups):
        step(model, inputs)
    synchronize()
    t0 = time.perf_counter()
    for _ in range(times):
        result = step(model, inputs)
    synchronize()
    return (time.perf_counter() - t0) / times, result

for width in (16, 32):
    with torch.no_grad():
        seconds, out = timed(torch.nn.Linear(width, width), lambda m, x: m(x), torch.rand(4, width))
    assert not out.requires_grad
    print(width, 4 / seconds)
""",
        ["m(x) width=16", "m(x) width=32"],
    ),
    # triton's `do_bench`, with lambdas that close over the loop variables.
    120478: (
        """
import torch
from triton.testing import do_bench

for size in (16, 32):
    a, b = torch.randn(size, size), torch.randn(size, size)
    ms, low, high = do_bench(lambda: torch.mm(a, b), rep=1_000_000, quantiles=[0.5, 0.2, 0.8])
    print(size, 2 * size**3 / ms, high - low)
""",
        ["torch.mm(a, b) size=16", "torch.mm(a, b) size=32"],
    ),
}
