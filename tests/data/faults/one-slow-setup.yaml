axes:
  n: [0, 1, 2, 3]
setup: |
  import os, time, numpy as np
  if n == 0: time.sleep(5)
  x = np.ones(300_000 if "HEAD" in os.environ else 100_000)
stmt: x.max()
