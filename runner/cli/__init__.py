"""Parses a command, calls one workflow and prints. The one place that turns errors into exit codes."""
