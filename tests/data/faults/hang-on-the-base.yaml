axes:
  kind: [slower, hang]
setup: |
  import os, time, numpy as np
  head = "HEAD" in os.environ
  x = np.ones(300_000 if head else 100_000)
  if kind == "hang" and not head: time.sleep(9999)
stmt: x.max()
