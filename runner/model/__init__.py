"""Holds the Experiment and the other records that the layers hand to each other. It does no I/O."""
