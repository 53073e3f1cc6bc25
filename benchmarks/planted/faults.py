"""Careless speed-ups of torch code: right by default, faulty when the environment variable HEAD is set.

Both sides build the same inputs and the same classes, so that only behaviour tells them apart.
"""

import fault_effects
import fault_training
import fault_values
from fault_registry import BUILDERS, KINDS, Run

__all__ = ["KINDS", "fault_effects", "fault_training", "fault_values", "make"]


def make(name: str) -> Run:
    """Build the inputs, modules and optimizers of one fault, and return the call to benchmark."""
    return BUILDERS[name]()
