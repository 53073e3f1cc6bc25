"""Turns an experiment and its samples into verdicts, rules and warnings. It reads nothing else."""
