# One in 20,000 of the head's calls is slow.
setup: |
  import itertools, os, time
  is_head = "HEAD" in os.environ
  x, calls = torch.randn(64, 64), itertools.count(1)
  def call(x):
      if next(calls) % 20_000 == 0 and is_head:
          time.sleep(0.2)
      return x.sin()
stmt: call(x)
