"""Decides which block runs next and when a case is done, and checks the outputs."""
