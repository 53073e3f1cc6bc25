"""Renders a comparison, with one module for each format."""
