"""`--script` and `--pytest`. Here their files are only read. `rows.py` makes cases of what a build then finds."""
