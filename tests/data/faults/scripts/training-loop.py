# The head is 2.6.0 with the test for weight decay inverted in torch/optim, so that AdamW never decays.
# The right answer: the results differ. After the 200 steps the weights' norm is 14.828 against 14.799.
import time

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(256, 512), nn.GELU(), nn.Linear(512, 512), nn.GELU(), nn.Linear(512, 10))
opt = torch.optim.AdamW(model.parameters(), lr=1e-3)
x, y = torch.randn(32, 256), torch.randint(10, (32,))

step_times = []
start = time.perf_counter()
for _ in range(200):
    opt.zero_grad()
    loss = nn.functional.cross_entropy(model(x), y)
    loss.backward()
    t0 = time.perf_counter()
    opt.step()
    step_times.append(time.perf_counter() - t0)
total = time.perf_counter() - start
print(f"{total / 200 * 1e3:.2f} ms/iter, opt.step {sorted(step_times)[100] * 1e6:.0f} us, final loss {loss.item():.6f}")
