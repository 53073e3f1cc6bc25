# With --pytest. The marker without the fixture is CodSpeed's form.
# The right answer: two rows, and test_product is slower.
import os

import pytest
import torch

x = torch.rand(256, 256)


def test_add(benchmark):
    benchmark(torch.add, x, x)


@pytest.mark.benchmark
def test_product():
    for _ in range(10 if os.environ.get("HEAD") else 1):
        x @ x
