"""What a source file defines and where it uses that, so that a changed value leads to the code that depends on it."""
