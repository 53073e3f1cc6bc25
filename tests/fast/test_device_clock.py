"""The device's clock, on a simulated GPU whose launches and kernels take known times."""

import importlib
import itertools
import sys
from types import SimpleNamespace

import pytest

_QUEUE = 1024


class Gpu:
    """All times are nanoseconds. `ends` has when each queued piece of work is done."""

    def __init__(self):
        self.now, self.ends = 0, [0]

    def launch(self, host, kernel):
        self.now = max(self.now + host, self.ends[-_QUEUE] if len(self.ends) >= _QUEUE else 0)
        self.ends.append(max(self.now, self.ends[-1]) + kernel)
        return self.ends[-1]

    def synchronize(self):
        self.now = max(self.now, self.ends[-1])

    def _sleep(self, cycles):
        self.launch(5_000, cycles / 1.7)

    def Event(self, enable_timing):
        event = SimpleNamespace(query=lambda: event.at <= self.now, elapsed_time=lambda end: (end.at - event.at) / 1e6)
        event.record = lambda: setattr(event, "at", self.launch(2_000, 0))
        return event


@pytest.fixture
def gpu(monkeypatch):
    gpu, before = Gpu(), set(sys.modules)
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=gpu))
    monkeypatch.setitem(sys.modules, "runner.worker.state", SimpleNamespace(CaseError=ValueError))
    module = importlib.import_module("runner.worker.timing.device_clock")
    monkeypatch.setattr(module, "time", SimpleNamespace(perf_counter_ns=lambda: int(gpu.now)))

    clock = module.DeviceClock()

    def per_call(call, calls):
        def repeater(number):
            return lambda: [call() for _ in range(number)]

        return clock.nanoseconds(repeater, calls, lambda: None) / calls

    gpu.per_call = per_call
    yield gpu
    for name in set(sys.modules) - before - {"torch", "runner.worker.state"}:
        del sys.modules[name]


@pytest.mark.parametrize(
    ("host", "kernel", "kernels"), [(9_000, 1_500, 1), (3_000_000, 2_000, 1), (9_000, 400_000, 1), (9_000, 1_500, 700)]
)
def test_it_gives_the_kernels_time_whatever_their_launches_cost(gpu, host, kernel, kernels):
    measured = gpu.per_call(lambda: [gpu.launch(host, kernel) for _ in range(kernels)], calls=100)
    assert measured == pytest.approx(kernel * kernels, rel=1e-3)


@pytest.mark.parametrize("kind", ["waits", "fills the queue"])
def test_a_statement_that_cannot_be_queued_gets_no_time(gpu, kind):
    def call():
        for _ in range(1 if kind == "waits" else 2 * _QUEUE):
            gpu.launch(9_000, 1_500)
        if kind == "waits":
            gpu.synchronize()

    with pytest.raises(ValueError, match="use --clock wall"):
        gpu.per_call(call, calls=100)
    assert gpu.now < 20e9


def waiting_every(gpu, period):
    numbers = itertools.count(1)

    def call():
        gpu.launch(9_000, 10_000)
        if next(numbers) % period == 0:
            gpu.launch(9_000, 1_000_000)
            gpu.synchronize()

    return call


@pytest.mark.parametrize("period", [2, 4, 10, 20, 50])
def test_nor_does_one_that_often_waits(gpu, period):
    with pytest.raises(ValueError, match="use --clock wall"):
        gpu.per_call(waiting_every(gpu, period), calls=1000)
    assert gpu.now < 2e9


def test_a_rare_call_that_waits_is_not_dropped(gpu):
    assert gpu.per_call(waiting_every(gpu, 1000), calls=10_000) == pytest.approx(11_000, rel=0.01)


@pytest.mark.parametrize("at", [0, 500])
def test_one_stall_of_the_host_leaves_later_blocks_exact_and_quick(gpu, at):
    numbers = itertools.count()
    for calls in (1, 1000, 1000, 1000, 1000, 1000, 1000):
        began = gpu.now
        measured = gpu.per_call(lambda: gpu.launch(10_000_000 if next(numbers) == at else 9_000, 1_500), calls)
    assert (measured, gpu.now - began < 0.03e9) == (pytest.approx(1_500), True)
