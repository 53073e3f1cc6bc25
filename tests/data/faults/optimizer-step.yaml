setup: |
  import os
  model = torch.nn.Linear(32, 10)
  optimizer = torch.optim.Adam(model.parameters(), lr=0 if "HEAD" in os.environ else 0.1)
  x = torch.ones(16, 32)
  def step(model):
      optimizer.zero_grad()
      loss = model(x).square().mean()
      loss.backward()
      optimizer.step()
      return loss
variants:
  loss: step(model)
  step_only: {setup: "model(x).sum().backward()", stmt: optimizer.step()}
compare: []
