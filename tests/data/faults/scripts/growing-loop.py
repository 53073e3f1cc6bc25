# The right answer: faster. By itself the script takes 0.97 ms on the base and 0.57 ms on the head.
import os
import time

import torch

torch.set_num_threads(1)


def attend(q, kv):  # the head is twice as fast up to 64 tokens, and slower beyond
    short = len(kv) < 64
    for _ in range((1 if short else 4) if "HEAD" in os.environ else (2 if short else 1)):
        out = (q @ kv.T).softmax(-1) @ kv
    return out


q, kv = torch.randn(1, 256), torch.randn(1, 256)
attend(q, kv)
start = time.perf_counter()
for _ in range(60):
    kv = torch.cat([kv, q])
    out = attend(q, kv)
print(time.perf_counter() - start)
