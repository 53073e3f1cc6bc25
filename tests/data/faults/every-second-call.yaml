axes: {phase: [0, 1]}
setup: |
  import os, time, itertools
  head, calls = "HEAD" in os.environ, itertools.count(phase)
  def step():    # base: 1 ms. head: 0.8 ms and 1.8 ms in turn, 1.3 ms on average. Truth: 0.77x
      end = time.perf_counter() + ((0.0008, 0.0018)[next(calls) % 2] if head else 0.001)
      while time.perf_counter() < end: pass
stmt: step()
