"""Calls of operators: writing them as code, and varying them."""
