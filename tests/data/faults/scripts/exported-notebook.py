# The right answer: one row. The notebook itself should run too, without being exported.
import torch

x = torch.rand(64, 64)
get_ipython().system("nvidia-smi")  # noqa: F821
get_ipython().run_line_magic("timeit", "x.sin()")  # noqa: F821
