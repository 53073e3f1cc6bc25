# With OMP_NUM_THREADS=1 in the shell.
# The right answer: 1 thread, as the script has by itself.
import time

import torch

print("threads:", torch.get_num_threads())
x = torch.rand(1024, 1024)
began = time.perf_counter()
for _ in range(100):
    x.sigmoid()
print((time.perf_counter() - began) / 100)
