"""Turns a source of cases, such as a YAML file, into matrices with their cases listed."""
