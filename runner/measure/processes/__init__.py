"""The imported parents of a run, their forks and their CPUs."""
