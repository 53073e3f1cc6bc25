"""Reads a matrix from YAML, and names the line of every mistake."""
