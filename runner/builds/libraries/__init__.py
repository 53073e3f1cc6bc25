"""Libraries that `--with` gives as a folder, a wheel or a git URL, pinned without running any of their code."""
