setup: x = torch.ones(64_000_000)
stmt: (x + 1)[0]
