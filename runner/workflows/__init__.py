"""The use cases, between the commands and the packages that do the work. Internal."""
