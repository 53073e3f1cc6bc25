"""Runs inside the build, and does what the host asks.

This folder is copied in under another name, so it uses relative imports, Python 3.8, torch and numpy, and nothing else.
"""
