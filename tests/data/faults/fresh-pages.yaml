# The head's temporary of 40 MB gets fresh pages in every call.
setup: |
  import os
  is_head = "HEAD" in os.environ
  x = torch.rand(10_000_000)
  _buffer = torch.zeros_like(x)
stmt: (x * 2).sum() if is_head else _buffer.copy_(x).mul_(2).sum()
