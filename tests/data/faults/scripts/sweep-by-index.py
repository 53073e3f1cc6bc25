# The right answer: 12 rows, of which 7 are about five times slower.
import os
import time

import torch

torch.set_num_threads(1)
IS_HEAD = os.environ.get("HEAD") == "1"
x = torch.rand(64, 1024)
counts = [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128]


def largest(x, k):
    if IS_HEAD and k >= 8:
        for _ in range(4):
            x.topk(k)
    return x.topk(k)


for i in range(len(counts)):
    began = time.perf_counter()
    for _ in range(50):
        largest(x, counts[i])
    print(counts[i], round((time.perf_counter() - began) / 50 * 1e6), "us")
