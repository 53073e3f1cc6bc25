"""Internal. One comparison type, and one renderer per format."""
