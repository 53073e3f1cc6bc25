# In a plain process glibc gives the head's temporaries back after each call, and takes fresh pages for the next.
setup: |
  import os, numpy; HEAD = "HEAD" in os.environ
  x = numpy.ones(500_000); _parts = [numpy.zeros_like(x) for _ in range(6)]
  def kept():
      for part in _parts: numpy.copyto(part, x); part *= 2
      return _parts
stmt: len([x * 2 for _ in range(6)] if HEAD else kept())
