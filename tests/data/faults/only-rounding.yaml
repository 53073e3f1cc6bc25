# Right: although the head rounds otherwise, no row differs or is less accurate. `all_noise` has nothing to check.
setup: |
  import os, time, torch.nn as nn, torch.nn.functional as F
  HEAD = "HEAD" in os.environ
  torch.backends.mkldnn.enabled = not HEAD
  def product(a, b): return a.flip(1) @ b.flip(0) if HEAD else a @ b
  def training(model, x, optimizer, **options):
      optimizer = optimizer(model.parameters(), foreach=HEAD, **options)
      def step():
          optimizer.zero_grad()
          loss = (model(x.flip(0) if HEAD else x).float() - 0.3).square().mean()
          loss.backward()
          optimizer.step()
          return loss.item()
      return step
  def convolutions(): return nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 4, 3))
  def layers(): return nn.Sequential(nn.Linear(32, 64), nn.LayerNorm(64), nn.ReLU(), nn.Linear(64, 8))
  def attention(q): return F.scaled_dot_product_attention(q, q, q) if HEAD else (q @ q.mT / 4).softmax(-1) @ q
  a, b = torch.randn(64, 2048), torch.randn(2048, 64)
  if case == "large": a = a * 1e6
  if case == "tiny": a = a * 1e-12
  if case == "bfloat16": a, b = a.bfloat16(), b.bfloat16()
  if case == "float64": a, b = a.double(), b.double()
  if case in ("large", "tiny", "bfloat16", "float64"): f = lambda: product(a, b)
  if case == "all_noise": f = lambda: ((a - a.mean()).flip(1) if HEAD else a - a.mean()).sum().item() + 1e-3
  if case == "argmax": f = lambda: product(a, b).argmax(1)
  if case == "ties_in_bfloat16":
      a, b, bias = a[:, :64].repeat(4, 1).bfloat16() + torch.randn(256, 64).bfloat16(), b[:64].bfloat16(), b[64].bfloat16()
      f = lambda: (a @ b + bias if HEAD else torch.addmm(bias, a, b)).topk(5).indices
  if case == "residual":
      a, b = a.bfloat16(), b.T.bfloat16()
      def norm(x): return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt()
      f = lambda: norm(a) + b if HEAD else (norm(a.float()) + b).bfloat16()
  if case == "solve": f = lambda: torch.linalg.solve(product(a, b), b[:64])
  if case == "atomics": f = lambda: a[:, torch.randperm(2048, generator=torch.Generator().manual_seed(time.time_ns()))].sum(1)
  if case == "adam": f = training(convolutions(), torch.randn(8, 3, 16, 16), torch.optim.Adam)
  if case == "sgd": f = training(convolutions(), torch.randn(8, 3, 16, 16), torch.optim.SGD, lr=0.05, momentum=0.9)
  if case == "small_steps": f = training(layers(), torch.randn(64, 32), torch.optim.AdamW, lr=1e-6)
  if case == "adam_bfloat16": f = training(layers().bfloat16(), torch.randn(64, 32).bfloat16(), torch.optim.AdamW)
  if case == "autocast": f = torch.autocast("cpu", cache_enabled=False)(training(layers(), torch.randn(64, 32), torch.optim.SGD, lr=0.1))
  if case == "attention":
      q = torch.randn(2, 2, 32, 16, requires_grad=True)
      f = lambda: attention(q).square().mean().backward()
  if case == "saved_graph":
      y = product(a.requires_grad_(), b).tanh().sum()
      f = lambda: torch.autograd.grad(y, a, retain_graph=True)
  if case == "offsets":
      ids, offsets = torch.randint(64, (500,)), torch.arange(0, 500, 10)
      f = lambda: F.embedding_bag(ids, a, offsets)
  if case == "cholesky":
      square = product(a, a.T)
      f = lambda: torch.linalg.cholesky(square)
  if case == "clock":
      seconds = [0.0]
      def f():
          began = time.perf_counter(); y = product(a, b); seconds[0] = time.perf_counter() - began
          return y
  if case == "distribution": f = lambda: torch.distributions.Normal(product(a, b), 1.0)
  if case == "versioned_cache":
      _cache = {}
      def f():
          key = a._version if HEAD else object()
          if key not in _cache: _cache.clear(); _cache[key] = a.sin()
          return _cache[key].clone()
axes:
  case: [large, tiny, bfloat16, float64, all_noise, argmax, ties_in_bfloat16, residual, solve, atomics, adam, sgd, small_steps, adam_bfloat16, autocast,
         attention, saved_graph, offsets, cholesky, clock, distribution, versioned_cache]
stmt: f()
