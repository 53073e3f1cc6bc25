# The right answer: two rows. The products take 0.41 ms on the base and 3.9 ms on the head.
import os
import time

import torch

torch.set_num_threads(1)
x = torch.rand(256, 256)


class Bench:
    def __init__(self, on_gpu):
        self.now = self.after_sync if on_gpu else time.perf_counter

    def after_sync(self):
        torch.cuda.synchronize()
        return time.perf_counter()

    def products(self):
        began = self.now()
        for _ in range(10 if os.environ.get("HEAD") else 1):
            x @ x
        return self.now() - began


print("products", min(Bench(on_gpu=False).products() for _ in range(20)))

began = time.perf_counter()
for _ in range(100):
    x + x
print("sum", (time.perf_counter() - began) / 100)
