"""Decides whether a commit can be patched into a wheel, and with which files."""
