"""From a pinned build to something that a worker can start in. Internal."""
