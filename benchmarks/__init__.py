"""Benchmarks of the runner itself. They take long and depend on the machine, so they are not tests."""
