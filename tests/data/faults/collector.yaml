# The head's nodes form a cycle, which only the garbage collector frees.
setup: |
  import os
  is_head = "HEAD" in os.environ
  x, root = torch.randn(64, 64), []
  def build(x):
      nodes = [{"parent": None} for _ in range(2000)]
      for node in nodes:
          node["parent"] = nodes if is_head else root
      return x.sin()
stmt: build(x)
