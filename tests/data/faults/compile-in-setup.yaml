setup: |
  import time
  def backend(graph, inputs):
      time.sleep(1)   # a compile that takes 1 s
      return graph.forward
  x = torch.ones(8)
  f = torch.compile(lambda x: x.sin() + 1, backend=backend)
variants:
  warmed: {setup: f(x), stmt: f(x), compiled: true}
  cold: {stmt: f(x), compiled: true}
compare: []
