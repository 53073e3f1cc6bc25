"""Talking to what is outside: servers and repositories. Internal."""
