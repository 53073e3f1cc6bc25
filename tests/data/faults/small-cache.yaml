# The head's cache never has a key when it comes round again, which the base's does after its first 3,000 calls.
setup: |
  import functools, itertools, os
  x, _keys = torch.ones(64, 64), itertools.cycle(range(3000))
  @functools.lru_cache(1024 if "HEAD" in os.environ else 8192)
  def looked_up(key):
      return sum(1 for _ in range(80) if x @ x is not None)
stmt: (looked_up(next(_keys)), [x @ x for _ in range(40)][0])
