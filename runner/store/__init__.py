"""Writes and reads what users keep: run folders, pins and pickles, in every released format."""
