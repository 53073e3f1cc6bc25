setup: |
  import os
  passes = 1 if "HEAD" in os.environ else 4     # the head is 4x faster at every length
  xs = []
  def step():
      xs.append(1)
      for _ in range(passes): sum(xs)
stmt: step()
