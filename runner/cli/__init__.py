"""Internal. The commands, and the one place that turns errors into messages and exit codes."""
