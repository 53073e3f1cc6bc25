"""Internal. From "it got slower" to why, and since when."""
