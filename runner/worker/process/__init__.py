"""The processes inside a build: a parent that has imported torch, its forks, and their supervisor."""
