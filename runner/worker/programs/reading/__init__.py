"""What a script times, as far as its text shows. The host uses this too, so nothing here imports torch or runs code."""
