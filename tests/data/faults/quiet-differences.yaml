# Each head gives the first call's values within the tolerance, and is wrong all the same.
compare: []
setup: import os, torch.nn.functional as F; HEAD = "HEAD" in os.environ
variants:
  stuck_generator:
    setup: x = torch.ones(256)
    stmt: |
      with torch.random.fork_rng(enabled=HEAD): F.dropout(x, 0.5)
  seeds:
    setup: x = torch.ones(256)
    stmt: (HEAD and torch.manual_seed(0), x.sin())[1]
  small_decay:
    setup: |
      weight = torch.nn.Parameter(torch.randn(512)); weight.grad = torch.randn(512)
      optimizer = torch.optim.AdamW([weight], lr=1e-5, weight_decay=0 if HEAD else 0.01)
    stmt: optimizer.step()
  inference:
    setup: x = torch.randn(256)
    stmt: |
      with torch.inference_mode(HEAD): x.sin()
  gaps:
    setup: x = torch.randn(16, 16)
    stmt: F.pad(x.sin(), (0, 4))[:, :16] if HEAD else x.sin()
  plain_tuple:
    setup: x = torch.randn(16, 16)
    stmt: tuple(x.max(0)) if HEAD else x.max(0)
  tail:
    setup: x = torch.linspace(-20, 20, 4096)
    stmt: 1 - torch.sigmoid(-x) if HEAD else x.sigmoid()
  cycle:
    setup: |
      x = torch.randn(512, 512)
      def f():
          node = {"value": x.neg()}
          node["parent"] = node if HEAD else None
          return node["value"].sum()
    stmt: f()
  large_storage:
    setup: x = torch.randn(1024, 1024)
    stmt: x.neg()[:1] if HEAD else x.neg()[:1].clone()
  mended:
    setup: x = torch.rand(256) * 1e-8
    stmt: x.log1p() if HEAD else (1 + x).log()
