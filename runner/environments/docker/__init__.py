"""Environments as images of a Docker engine."""
