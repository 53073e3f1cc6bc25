# The right answer: one row for the import.
from time import monotonic

began = monotonic()
import torch  # noqa: E402, F401

print(monotonic() - began)
