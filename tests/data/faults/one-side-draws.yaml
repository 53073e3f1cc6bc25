axes:
  n: [1, 1000, 100000]
setup: |
  import os
  # The same work on both sides; only the head uses the generator that the runner watches.
  g = torch.default_generator if "HEAD" in os.environ else torch.Generator()
  x = torch.empty(n)
stmt: x.uniform_(generator=g); None
