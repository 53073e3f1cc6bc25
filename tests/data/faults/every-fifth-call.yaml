axes:
  every: [5, 10]
setup: |
  import os, time, itertools
  head, calls = "HEAD" in os.environ, itertools.count()
  def work():
      end = time.perf_counter() + (0.025 if head and next(calls) % every == 0 else 0.0025)
      while time.perf_counter() < end: pass
stmt: work()
