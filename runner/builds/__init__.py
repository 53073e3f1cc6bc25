"""Internal. From a spec to a pinned build."""
