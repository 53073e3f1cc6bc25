# The head pauses for 4 ms in every 20 ms, however many calls it has made.
setup: |
  import os, time; HEAD = "HEAD" in os.environ
  x = torch.randn(256, 256); _due = [0]
  def f(x):
      if time.monotonic() > _due[0]:
          _due[0] = time.monotonic() + 0.02
          if HEAD: time.sleep(0.004)
      return x.sin()
stmt: f(x)
