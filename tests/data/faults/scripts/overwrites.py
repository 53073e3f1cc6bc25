# With --backend local --env RESULTS=<a folder of yours that has a times.csv>.
# The right answer: the file is as it was, and what the script wrote is in the run folder.
import os
import timeit

import torch

x = torch.rand(64, 64)
seconds = timeit.timeit(lambda: x @ x, number=100)
with open(os.path.join(os.environ["RESULTS"], "times.csv"), "w") as file:
    file.write(f"{torch.__version__},{seconds}\n")
