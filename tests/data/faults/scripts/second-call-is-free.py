# The right answer: slower. By itself the script takes 25 ms on the base and 59 ms on the head.
import os
import time

import torch

torch.set_num_threads(1)
HEAD = "HEAD" in os.environ


def contiguous(x):  # the head copies three times
    if x.is_contiguous():
        return x
    return x.contiguous().clone().clone() if HEAD else x.contiguous()


x = torch.rand(4000, 4000)[:, ::2]
start = time.perf_counter()
x = contiguous(x)
print(time.perf_counter() - start)
