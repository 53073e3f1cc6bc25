"""Whether two cells give the same results, as accurately and in as much memory. docs/outputs.md has the method."""
