"""Turns a pinned build into a live worker, through one of the backends."""
