"""Makes a wheel's environment with files laid over it or recompiled."""
