"""What is timed when, and for how long. docs/method.md has the method."""
