"""Internal. Which block runs next, and when a case is done."""
