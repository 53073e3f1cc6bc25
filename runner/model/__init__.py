"""The records that a run is made of. No I/O. Internal."""
