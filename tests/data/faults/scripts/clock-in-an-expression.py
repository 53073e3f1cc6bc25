# The right answer: one row for x @ x.
from time import perf_counter

import torch

x = torch.rand(256, 256)


def elapsed(since, _result):
    return perf_counter() - since


print(min(elapsed(perf_counter(), x @ x) for _ in range(20)))
