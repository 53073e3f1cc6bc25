"""Talks to what is outside: HTTP servers, GitHub and git."""
