"""Runs the user's own program, a script or a suite, and stops it at each thing that it times."""
