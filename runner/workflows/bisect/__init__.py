"""Finds the first build in which one row changed."""
