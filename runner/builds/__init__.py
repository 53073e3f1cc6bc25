"""Turns specs into pinned builds that share as much as they can."""
