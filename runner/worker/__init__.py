"""Internal. Runs inside the build, on Python 3.8 and later.

This folder is copied in under another name, so it uses relative imports, the standard library,
torch and numpy, and nothing from the host side.
"""
