"""The clocks, and the passing of turns."""
