"""What a call gives and changes, described for the host's check."""
