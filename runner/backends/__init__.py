"""Internal. From a pinned build to a live worker, in a container or on the host."""
