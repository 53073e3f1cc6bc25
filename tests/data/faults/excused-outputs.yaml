setup: |
  import os, time
  def broken(): return "HEAD" in os.environ
  x = torch.arange(1.0, 9.0)
variants:
  inputs:      # the tutorial's backward recipe: the forward moves by one bit, the gradient is all zeros
    setup: |
      y = x.requires_grad_() * (1.0000001 if broken() else 1.0)
      upstream = y.detach().clone()
    stmt: torch.autograd.grad(y, x, upstream, retain_graph=True)[0] * (0 if broken() else 1)
  random:      # wrong shape, wrong dtype, all NaN
    stmt: "torch.full((3,), float('nan'), dtype=torch.float64) if broken() else torch.nn.functional.dropout(x)"
  jitter:      # the base varies in its last bits, like float atomics; the head returns zeros
    stmt: "x * 0 if broken() else x + int.from_bytes(os.urandom(1), 'big') * 1e-7"
  unreadable:  # the head returns a meta tensor
    stmt: "x.to('meta') if broken() else x + 1"
  none:        # the head returns None
    stmt: "None if broken() else x + 1"
  version_flag:  # a flag such as `new = hasattr(torch, "x")` that the statement reads; the head returns zeros
    setup: new = broken()
    stmt: "x * 0 if new else x"
  generator:   # the head returns a generator of zeros
    stmt: "(0 for _ in x) if broken() else x.tolist()"
compare: []
